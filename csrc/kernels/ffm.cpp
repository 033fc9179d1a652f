// Element-wise products of the pairs i < j, with the lanes along m as in strips.h.
//
//   ffm:           f[b, i, j, :] * f[b, j, i, :]    f is given as [B, N * N, M]
//   pair_product:  f[b, i, :] * f[b, j, :]          f is [B, N, M]
//
// `kept` says which axes of the products [B, P, M] are not summed: 1, 2 or all 3. Memory traffic
// is all that counts, so each row is read once, with the next one fetched meanwhile. Where M is
// tiny, a vector of rows is transposed, and goes through the same loops as one row of `lanewise`
// values.
#include "lanewise.h"
#include "strips.h"
#include "triangle.h"

namespace fastrec {
namespace {

constexpr Index kShortRow = 64;  // values, below which starting a row costs more than transposing

struct Layout {
  Index fields, dim;
  Index own, other;  // from one i, and from one j, to the next in f[i, j]
  Index at(Index i, Index j) const { return i * own + j * other; }
};

// Calls body(m, fresh) for the vectors that cover a field; `fresh` marks lanes not yet covered.
template <int lanes, class T, class Body>
FASTREC_INLINE inline void for_vectors(Index dim, Body body) {
  const auto numbers = lane_numbers<T, lanes>();
  Index m = 0;
  for (; m + lanes <= dim; m += lanes) body(m, numbers >= 0);
  if (m < dim) body(dim - lanes, numbers >= static_cast<Bits<T>>(m + lanes - dim));
}

template <int lanes, int kept, bool lanewise, class T>
void forward_row(Layout s, const T* f, T* out) {
  using V = Vec<T, lanes>;
  const auto emit = [&](V sum) FASTREC_INLINE {
    lanewise ? store(out, sum) : void(*out = sum_lanes(sum));
    out += lanewise ? lanes : 1;
  };
  auto ahead =
      Prefetcher<2 * lanes * sizeof(T)>{reinterpret_cast<std::uintptr_t>(f + s.fields * s.own)};
  V total{};
  for (Index i = 0; i < s.fields; ++i) {
    V sum{};
    const T *x = f + s.at(i, i + 1), *y = f + s.at(i + 1, i);
    for (Index j = i + 1; j < s.fields; ++j, x += s.other, y += s.own) {
      V pair{};
      for_vectors<lanes, T>(s.dim, [&](Index m, auto fresh) FASTREC_INLINE {
        ahead.step();
        const V product = load<T, lanes>(x + m) * load<T, lanes>(y + m);
        if constexpr (kept == 3) store(out + m, product);
        pair += fresh ? product : V{};
      });
      if constexpr (kept == 1) sum += pair;
      if constexpr (kept == 2) emit(pair);
      if constexpr (kept == 3) out += s.dim;
    }
    total += sum;
  }
  if constexpr (kept == 1) emit(total);
}

// df[i, j] = grad[pair] * f[j, i], in the order that df is stored.
template <int lanes, int kept, bool lanewise, class T>
void ffm_backward_row(Layout s, const T* grad, const T* f, T* df) {
  using V = Vec<T, lanes>;
  auto ahead =
      Prefetcher<lanes * sizeof(T)>{reinterpret_cast<std::uintptr_t>(f + s.fields * s.own)};
  for (Index i = 0; i < s.fields; ++i) {
    for_partners(s.fields, i, [&](Index j, Index pair) FASTREC_INLINE {
      const T* g = grad + (kept == 1 ? 0 : pair * (kept == 3 ? s.dim : lanewise ? lanes : 1));
      for_vectors<lanes, T>(s.dim, [&](Index m, auto) FASTREC_INLINE {
        ahead.step();
        const V scale = kept == 3 || lanewise ? load<T, lanes>(g + (kept == 3) * m) : *g - V{};
        store(df + s.at(i, j) + m, scale * load<T, lanes>(f + s.at(j, i) + m));
      });
    });
    for_vectors<lanes, T>(s.dim,
                          [&](Index m, auto) FASTREC_INLINE { store(df + s.at(i, i) + m, V{}); });
  }
}

// df[i] = sum_j grad[pair] * f[j]
template <int lanes, class T>
void product_backward_row(Layout s, const T* grad, const T* f, T* df) {
  const Index pairs = distinct_pairs(s.fields);
  auto ahead = Prefetcher<ceil_div(lanes, 2) * sizeof(T)>{
      reinterpret_cast<std::uintptr_t>(grad + pairs * s.dim)};
  for (Index i = 0; i < s.fields; ++i) {
    for_vectors<lanes, T>(s.dim, [&](Index m, auto) FASTREC_INLINE {
      Vec<T, lanes> sum{};
      for_partners(s.fields, i, [&](Index j, Index pair) FASTREC_INLINE {
        ahead.step();
        sum += load<T, lanes>(grad + pair * s.dim + m) * load<T, lanes>(f + j * s.dim + m);
      });
      store(df + i * s.dim + m, sum);
    });
  }
}

// Calls body(lanes, lanewise, layout, f, grad, result) for each row. `grad` may be None.
template <class T, class Body>
void for_rows(const View& f, Layout s, const View& grad, const View& result, Body body) {
  const Index batch = f.size[0], size = width(f) + width(grad) + width(result);
  const double work = kMoveCost * batch * size;
  if (constexpr int lanes = kLanes<T>; batch >= lanes && (s.dim == 1 || size <= kShortRow)) {
    const Layout wide{s.fields, s.dim * lanes, s.own * lanes, s.other * lanes};
    return for_lanewise<T>(f, grad, result, 0, 0, [&](const T* x, const T* g, T* to, T*) {
      body(std::integral_constant<int, lanes>{}, std::true_type{}, wide, x, g, to);
    });
  }
  const Index span =
      block_size(batch, workers_for(work, batch), ceil_div(kTaskBlocks * kBlockValues, size));
  const bool streaming = should_stream<T>(result) && width(result) >= 16 * kLanes<T>;
  with_widest<kLanes<T>>(f.size[2], [&](auto lanes) {
    for_tasks<T>(ceil_div(batch, span), work, size, [&](Index task, T* scratch) {
      for (Index b = task * span; b < min(batch, (task + 1) * span); ++b) {
        const Range row{b, b + 1}, columns = all_columns(result);
        T* spare = scratch + width(result);
        const T* g =
            given(grad) ? borrow(grad, row, all_columns(grad), spare + width(f)).data : nullptr;
        const Block<T> to = streaming ? Block<T>{scratch, 0} : place(result, row, columns, scratch);
        body(lanes, std::false_type{}, s, borrow(f, row, all_columns(f), spare).data, g, to.data);
        if (streaming)
          stream(to.data, columns.end, data<T>(result) + b * columns.end);
        else
          write<T>(to, result, row, columns);
      }
      end_streaming();
    });
  });
}

Layout layout_of(const View& f, Index fields, bool per_partner) {
  const Index dim = f.size[2];
  if (fields < 0 || fields >> 31) refuse("fields", "is out of range");
  expect_floats("f", f, {f.size[0], per_partner ? fields * fields : fields, dim});
  return {fields, dim, per_partner ? fields * dim : dim, per_partner ? dim : 0};
}

Shape result_shape(const View& f, Layout s, int kept) {
  if (kept < 1 || kept > 3) refuse("kept", "must be 1, 2 or 3");
  return {f.size[0], kept > 1 ? distinct_pairs(s.fields) : 1, kept > 2 ? s.dim : 1};
}

void forward(const View& f, Layout s, int kept, const View& out) {
  expect_result("out", out, result_shape(f, s, kept));
  if (s.fields < 2 || s.dim == 0) return write_zeros(out);
  const auto run = [&]<class T>(T) {
    for_rows<T>(f, s, kNone, out,
                [=](auto lanes, auto lanewise, Layout own, const T* row, const T*, T* to) {
                  with_constant<3>(kept, [&](auto axes) {
                    forward_row<decltype(lanes)::value, axes, decltype(lanewise)::value>(own, row,
                                                                                         to);
                  });
                });
  };
  with_precision(run, f, out);
}

void backward(const View& grad, const View& f, Layout s, int kept, const View& df) {
  expect_floats("grad", grad, result_shape(f, s, kept));
  expect_result("df", df, {f.size[0], f.size[1], s.dim});
  if (s.fields < 2 || s.dim == 0) return write_zeros(df);
  const auto run = [&]<class T>(T) {
    for_rows<T>(f, s, grad, df,
                [=](auto lanes, auto lanewise, Layout own, const T* row, const T* g, T* to) {
                  if (s.other == 0) return product_backward_row<lanes>(own, g, row, to);
                  with_constant<3>(kept, [&](auto axes) {
                    ffm_backward_row<decltype(lanes)::value, axes, decltype(lanewise)::value>(
                        own, g, row, to);
                  });
                });
  };
  with_precision(run, f, grad, df);
}

}  // namespace

template <>
void Kernels<kIsa>::ffm_forward(View f, Index fields, int kept, View out) {
  forward(f, layout_of(f, fields, true), kept, out);
}

template <>
void Kernels<kIsa>::ffm_backward(View grad, View f, Index fields, int kept, View df) {
  backward(grad, f, layout_of(f, fields, true), kept, df);
}

template <>
void Kernels<kIsa>::pair_product_forward(View f, View out) {
  forward(f, layout_of(f, f.size[1], false), 3, out);
}

template <>
void Kernels<kIsa>::pair_product_backward(View grad, View f, View df) {
  backward(grad, f, layout_of(f, f.size[1], false), 3, df);
}

}  // namespace fastrec
