// out[b, p, :] = f[b, i, :] * f[b, j, :] for the pairs p = (i, j), i < j; f is [B, N, M].
//
// It is ffm with one vector for each field, so it runs on the routes of pairwise/elementwise.h.
#include "pairwise/elementwise.h"

namespace fastrec {
namespace {

// grad_f[i] = sum_j grad_out[pair(i, j)] * f[j], for one row.
template <int lanes, class T>
FASTREC_NOINLINE void backward_row(PairLayout layout, const T* grad_out, const T* f, T* grad_f) {
  const Index dim = layout.dim;
  // Each vector of grad_out is read twice, so a step fetches half a vector of the next row.
  StreamPrefetcher<ceil_div(lanes, 2) * sizeof(T)> next_row(
      grad_out + strict_triangle_size(layout.fields) * dim);
  for (Index i = 0; i < layout.fields; ++i) {
    for_overlapping_vectors<lanes, T>(dim, [&](Index m, auto) FASTREC_INLINE {
      Vec<T, lanes> sum{};
      for_partners(layout.fields, i, [&](Index j, Index pair) FASTREC_INLINE {
        next_row.step();
        sum += load<T, lanes>(grad_out + pair * dim + m) * load<T, lanes>(f + j * dim + m);
      });
      store(grad_f + i * dim + m, sum);
    });
  }
}

PairLayout checked_layout(const View& f) {
  const Index fields = f.size[1], dim = f.size[2];
  if (fields >> 31) throw_invalid("f", "has 2^31 fields or more");
  expect_floats("f", f, {f.size[0], fields, dim});
  return {.fields = fields, .dim = dim, .i_stride = dim, .j_stride = 0};
}

Shape output_shape(const View& f) {
  return {f.size[0], strict_triangle_size(f.size[1]), f.size[2]};
}

}  // namespace

template <>
Route Kernels<kIsa>::pair_product_forward(Route route, View f, View out) {
  const PairLayout layout = checked_layout(f);
  expect_output("out", out, output_shape(f));
  const auto row = [](auto lanes, auto lanewise, PairLayout row_layout, auto* f_row, auto*,
                      auto* out_row) {
    pair_products_row<lanes, Reduce::none, lanewise>(row_layout, f_row, out_row);
  };
  return run_pair_rows(route, f, layout, kNone, out, row);
}

template <>
Route Kernels<kIsa>::pair_product_backward(Route route, View grad_out, View f, View grad_f) {
  const PairLayout layout = checked_layout(f);
  expect_floats("grad_out", grad_out, output_shape(f));
  expect_output("grad_f", grad_f, {f.size[0], f.size[1], f.size[2]});
  const auto row = [](auto lanes, auto, PairLayout row_layout, auto* f_row, auto* grad_out_row,
                      auto* grad_f_row) {
    backward_row<lanes>(row_layout, grad_out_row, f_row, grad_f_row);
  };
  return run_pair_rows(route, f, layout, grad_out, grad_f, row);
}

}  // namespace fastrec
