// out[b, p, :] = f[b, i, j, :] * f[b, j, i, :] for the pairs p = (i, j), i < j, and optionally its
// sum over m, or over p and m. f is [B, N, N, M], and is passed as [B, N * N, M].
//
// pairwise/elementwise.h has the forward loop and the routes, with the reasons for them.
#include "pairwise/elementwise.h"

namespace fastrec {
namespace {

// grad_f[i, j] = grad_out[pair(i, j)] * f[j, i] for one row, in the order that grad_f is stored.
template <int lanes, Reduce reduce, bool lanewise, class T>
FASTREC_NOINLINE void backward_row(PairLayout layout, const T* grad_out, const T* f, T* grad_f) {
  using V = Vec<T, lanes>;
  // The values of grad_out from one pair to the next.
  const Index sum_size = lanewise ? lanes : 1;
  const Index pair_stride = reduce == Reduce::none  ? layout.dim
                            : reduce == Reduce::dim ? sum_size
                                                    : 0;
  const auto load_grad = [](const T* grad, Index m) FASTREC_INLINE -> V {
    if constexpr (reduce == Reduce::none) return load<T, lanes>(grad + m);
    return lanewise ? load<T, lanes>(grad) : broadcast<T, lanes>(*grad);
  };
  StreamPrefetcher<lanes * sizeof(T)> next_row(f + layout.size());
  for (Index i = 0; i < layout.fields; ++i) {
    for_partners(layout.fields, i, [&](Index j, Index pair) FASTREC_INLINE {
      const T* grad = grad_out + pair * pair_stride;
      for_overlapping_vectors<lanes, T>(layout.dim, [&](Index m, auto) FASTREC_INLINE {
        next_row.step();
        store(grad_f + layout.offset(i, j) + m,
              load_grad(grad, m) * load<T, lanes>(f + layout.offset(j, i) + m));
      });
    });
    for_overlapping_vectors<lanes, T>(layout.dim, [&](Index m, auto) FASTREC_INLINE {
      store(grad_f + layout.offset(i, i) + m, V{});
    });
  }
}

PairLayout checked_layout(const View& f, Index fields) {
  const Index dim = f.size[2];
  if (fields < 0 || fields >> 31) throw_invalid("fields", "is out of range");
  expect_floats("f", f, {f.size[0], fields * fields, dim});
  return {.fields = fields, .dim = dim, .i_stride = fields * dim, .j_stride = dim};
}

Shape output_shape(const View& f, Index fields, int out_axes) {
  if (out_axes < 1 || out_axes > 3) throw_invalid("out_axes", "must be 1, 2 or 3");
  return {f.size[0], out_axes > 1 ? strict_triangle_size(fields) : 1, out_axes > 2 ? f.size[2] : 1};
}

}  // namespace

template <>
Route Kernels<kIsa>::ffm_forward(Route route, View f, Index fields, int out_axes, View out) {
  const PairLayout layout = checked_layout(f, fields);
  expect_output("out", out, output_shape(f, fields, out_axes));
  const auto row = [=](auto lanes, auto lanewise, PairLayout row_layout, auto* f_row, auto*,
                       auto* out_row) {
    with_constant<3>(out_axes, [&](auto axes) {
      pair_products_row<decltype(lanes)::value, Reduce(decltype(axes)::value),
                        decltype(lanewise)::value>(row_layout, f_row, out_row);
    });
  };
  return run_pair_rows(route, f, layout, kNone, out, row);
}

template <>
Route Kernels<kIsa>::ffm_backward(Route route, View grad_out, View f, Index fields, int out_axes,
                                  View grad_f) {
  const PairLayout layout = checked_layout(f, fields);
  expect_floats("grad_out", grad_out, output_shape(f, fields, out_axes));
  expect_output("grad_f", grad_f, {f.size[0], f.size[1], f.size[2]});
  const auto row = [=](auto lanes, auto lanewise, PairLayout row_layout, auto* f_row,
                       auto* grad_out_row, auto* grad_f_row) {
    with_constant<3>(out_axes, [&](auto axes) {
      backward_row<decltype(lanes)::value, Reduce(decltype(axes)::value),
                   decltype(lanewise)::value>(row_layout, grad_out_row, f_row, grad_f_row);
    });
  };
  return run_pair_rows(route, f, layout, grad_out, grad_f, row);
}

}  // namespace fastrec
