// out[b, p] = f[b, j]^T K_p f[b, i] for the pairs p = (i, j), i < j, where K_p = kernel[:, p, :].
// f is [B, N, M] and kernel is [M, P, M]. A kernel of [1, P, M] stands for diagonal matrices.
//
// Each of the two routes has a header here:
//   lanewise   Rows of the batch lie across the lanes, so a small M wastes none.
//   by_pairs   The lanes lie along M and threads split the pairs, for few rows or large matrices.
#include "kernels/pair_kernel/by_pairs.h"
#include "kernels/pair_kernel/lanewise.h"
#include "pairwise/triangle.h"

namespace fastrec {
namespace {

// The limits are where the two routes were measured to cross.
Route choose_route(const View& f, const View& kernel) {
  const Index batch = f.size[0], dim = f.size[2], pairs = kernel.size[1];
  const bool by_pairs = kernel.size[0] > 6 && batch <= min(dim * dim / 8, min(512, 32 * pairs));
  return by_pairs ? Route::by_pairs : Route::lanewise;
}

void expect_inputs(Route route, const View& f, const View& kernel) {
  const Index dim = f.size[2], pairs = strict_triangle_size(f.size[1]);
  expect_floats("f", f, {f.size[0], f.size[1], dim});
  expect_floats("kernel", kernel, {kernel.size[0] == 1 ? 1 : dim, pairs, dim});
  expect_route(route == Route::lanewise || (route == Route::by_pairs && kernel.size[0] == dim));
}

bool has_pairs(const View& f) { return f.size[0] > 0 && f.size[1] > 1 && f.size[2] > 0; }

}  // namespace

template <>
Route Kernels<kIsa>::pair_kernel_forward(Route route, View f, View kernel, View out) {
  if (route == Route::automatic) route = choose_route(f, kernel);
  expect_output("out", out, {f.size[0], kernel.size[1]});
  expect_inputs(route, f, kernel);
  if (!has_pairs(f)) {
    write_zeros(out);
    return route;
  }
  const auto run = [&]<class T>(T) {
    if (route == Route::by_pairs) return ByPairs<T>(f, kernel).forward(out);
    lanewise_forward(StackedKernel<T>(f, kernel), f, out);
  };
  with_compute_type(run, f, kernel, out);
  return route;
}

template <>
Route Kernels<kIsa>::pair_kernel_backward(Route route, View grad_out, View f, View kernel,
                                          View grad_f, View grad_kernel) {
  if (route == Route::automatic) route = choose_route(f, kernel);
  expect_floats("grad_out", grad_out, {f.size[0], kernel.size[1]});
  expect_optional_output("grad_f", grad_f, {f.size[0], f.size[1], f.size[2]});
  expect_optional_output("grad_kernel", grad_kernel,
                         {kernel.size[0], kernel.size[1], kernel.size[2]});
  expect_inputs(route, f, kernel);
  if (!has_pairs(f)) {
    write_zeros(grad_f);
    write_zeros(grad_kernel);
    return route;
  }
  const auto run = [&]<class T>(T) {
    if (route == Route::by_pairs)
      return ByPairs<T>(f, kernel).backward(grad_out, grad_f, grad_kernel);
    lanewise_backward(StackedKernel<T>(f, kernel), grad_out, f, grad_f, grad_kernel);
  };
  with_compute_type(run, f, kernel, grad_out, grad_f, grad_kernel);
  return route;
}

}  // namespace fastrec
