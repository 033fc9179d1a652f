// The element-wise products x[i, j, :] * x[j, i, :] of the pairs i < j, for ffm and pair_product.
//
// These are bound by memory traffic. On the by_rows route the lanes lie along M, and each row is
// read once while the next is prefetched. On the lanewise route, a vector's worth of short rows is
// transposed, and goes through the same loops as one row whose M is `lanes` times as long.
#pragma once

#include "core/lanewise.h"
#include "pairwise/triangle.h"

namespace fastrec {
namespace {

// Where the vectors x[i, j, :] lie in one row. pair_product has one for all j: its j_stride is 0.
struct PairLayout {
  Index fields, dim;
  Index i_stride, j_stride;

  Index offset(Index i, Index j) const { return i * i_stride + j * j_stride; }
  Index size() const { return fields * i_stride; }
};

// Which axes of the products [P, M] are summed. The value is the number of the output's axes.
enum class Reduce { all = 1, dim = 2, none = 3 };

// Calls body(m, fresh) for the vectors that cover `dim` values. The last may overlap the one
// before, and `fresh` masks the lanes that no earlier vector covered.
template <int lanes, class T, class Body>
FASTREC_INLINE inline void for_overlapping_vectors(Index dim, Body body) {
  Index m = 0;
  for (; m + lanes <= dim; m += lanes) body(m, lanes_from<T, lanes>(0));
  if (m < dim) body(dim - lanes, lanes_from<T, lanes>(m + lanes - dim));
}

// Computes the products of one row, and their sums. With `lanewise`, each sum is a whole vector.
template <int lanes, Reduce reduce, bool lanewise, class T>
FASTREC_NOINLINE void pair_products_row(PairLayout layout, const T* x, T* out) {
  using V = Vec<T, lanes>;
  const auto write_sum = [&](V sum) FASTREC_INLINE {
    if constexpr (lanewise) {
      store(out, sum);
      out += lanes;
    } else {
      *out++ = sum_lanes(sum);
    }
  };
  StreamPrefetcher<2 * lanes * sizeof(T)> next_row(x + layout.size());
  V total{};
  for (Index i = 0; i < layout.fields; ++i) {
    V field_sum{};
    const T *x_ij = x + layout.offset(i, i + 1), *x_ji = x + layout.offset(i + 1, i);
    for (Index j = i + 1; j < layout.fields;
         ++j, x_ij += layout.j_stride, x_ji += layout.i_stride) {
      V pair_sum{};
      for_overlapping_vectors<lanes, T>(layout.dim, [&](Index m, auto fresh) FASTREC_INLINE {
        next_row.step();
        const V product = load<T, lanes>(x_ij + m) * load<T, lanes>(x_ji + m);
        if constexpr (reduce == Reduce::none) store(out + m, product);
        pair_sum += fresh ? product : V{};
      });
      if constexpr (reduce == Reduce::all) field_sum += pair_sum;
      if constexpr (reduce == Reduce::dim) write_sum(pair_sum);
      if constexpr (reduce == Reduce::none) out += layout.dim;
    }
    total += field_sum;
  }
  if constexpr (reduce == Reduce::all) write_sum(total);
}

// In a forward pass, `grad_out` is None.
inline Route choose_route(const View& f, const View& grad_out, const View& output) {
  constexpr Index kShortRow = 64;  // values, up to which starting a row costs more than transposing
  const Index lanes = f.dtype == DType::f64 ? kLanes<double> : kLanes<float>;
  const bool short_rows =
      f.size[2] == 1 || row_size(f) + row_size(grad_out) + row_size(output) <= kShortRow;
  return short_rows && f.size[0] >= lanes ? Route::lanewise : Route::by_rows;
}

// Calls body(lanes, lanewise, layout, f_row, grad_out_row, output_row) in parallel for each row.
// The first two arguments are constants. In a forward pass, `grad_out` is None.
template <class T, class Body>
void parallel_for_pair_rows(Route route, const View& f, PairLayout layout, const View& grad_out,
                            const View& output, Body body) {
  if (route == Route::lanewise) {
    constexpr int lanes = kLanes<T>;
    const PairLayout widened{layout.fields, layout.dim * lanes, layout.i_stride * lanes,
                             layout.j_stride * lanes};
    return parallel_for_lanewise<T>(f, grad_out, output, {}, [&](LanewiseRows<T> rows) {
      body(std::integral_constant<int, lanes>{}, std::true_type{}, widened, rows.input,
           rows.grad_out, rows.output);
    });
  }
  constexpr Index kTaskValues = 65536;       // a stream long enough for the hardware prefetcher
  constexpr Index kMinStreamedVectors = 16;  // a shorter row has too few whole cache lines
  const Index batch = f.size[0], out_size = row_size(output);
  const Index size = row_size(f) + row_size(grad_out) + out_size;
  const double work = kMoveCost * batch * size;
  const bool non_temporal =
      prefers_non_temporal<T>(output) && out_size >= kMinStreamedVectors * kLanes<T>;
  with_widest_vector<kLanes<T>>(layout.dim, [&](auto lanes) {
    const auto run_task = [&](Range rows, Workspace& workspace) {
      T* out_scratch = workspace.array<T>(out_size);
      T* f_scratch = workspace.array<T>(row_size(f));
      T* grad_scratch = workspace.array<T>(row_size(grad_out));
      for (Index b = rows.begin; b < rows.end; ++b) {
        const Range row{b, b + 1}, columns{0, out_size};
        const T* grad = given(grad_out)
                            ? input_block(grad_out, row, all_columns(grad_out), grad_scratch).data
                            : nullptr;
        const Block<T> to = non_temporal ? Block<T>{out_scratch, 0}
                                         : output_block(output, row, columns, out_scratch);
        const T* f_row = input_block(f, row, all_columns(f), f_scratch).data;
        body(lanes, std::false_type{}, layout, f_row, grad, to.data);
        if (non_temporal) {
          copy_non_temporal(to.data, out_size, data<T>(output) + b * out_size);
        } else {
          write<T>(to, output, row, columns);
        }
      }
      store_fence();
    };
    parallel_for_rows(batch, work, {.limit = ceil_div(kTaskValues, size)}, run_task);
  });
}

// Chooses the route unless it is forced, and runs `parallel_for_pair_rows` in the compute type.
template <class Body>
Route run_pair_rows(Route route, const View& f, PairLayout layout, const View& grad_out,
                    const View& output, Body body) {
  if (route == Route::automatic) route = choose_route(f, grad_out, output);
  expect_route(route == Route::by_rows || route == Route::lanewise);
  if (layout.fields < 2 || layout.dim == 0) {
    write_zeros(output);
    return route;
  }
  const auto run = [&]<class T>(T) {
    parallel_for_pair_rows<T>(route, f, layout, grad_out, output, body);
  };
  with_compute_type(run, f, grad_out, output);
  return route;
}

}  // namespace
}  // namespace fastrec
