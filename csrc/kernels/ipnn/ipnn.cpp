// out[b, d] = || sum_i theta[d, i] * f[b, i, :] ||^2, or its square root.
// f is [B, N, M] and theta is [D, N]. The sum over i is called unit d's projection of row b.
//
// The launcher, fastrec/ops/ipnn/cpu.py, chooses one of three routes. Each has a header here:
//   direct      A GEMM gives the projections and its epilogue squares them: B D N M multiply-adds.
//   few_units   The same with rows across the lanes, where D is too small to fill them.
//   packed      Takes the fields' inner products first: B (D + M) N^2 / 2, less once M is large.
#include "kernels/ipnn/direct.h"
#include "kernels/ipnn/few_units.h"
#include "kernels/ipnn/packed.h"

namespace fastrec {
namespace {

void expect_inputs(Route route, const View& f, const View& theta) {
  expect_floats("f", f, {f.size[0], f.size[1], f.size[2]});
  expect_floats("theta", theta, {theta.size[0], f.size[1]});
  expect_route(route == Route::direct || route == Route::packed ||
               (route == Route::few_units && theta.size[0] <= kPanelColumns));
}

bool is_empty(const View& f, const View& theta) {
  return f.size[0] == 0 || row_size(f) == 0 || theta.size[0] == 0;
}

}  // namespace

template <>
void Kernels<kIsa>::ipnn_forward(Route route, View f, View theta, bool squared, View out) {
  expect_inputs(route, f, theta);
  expect_output("out", out, {f.size[0], theta.size[0]});
  if (is_empty(f, theta)) return write_zeros(out);
  const auto run = [&]<class T>(T) {
    if (route == Route::packed) return packed_forward<T>(f, theta, squared, out);
    if (route == Route::few_units) return few_units_forward<T>(f, theta, squared, out);
    direct_forward<T>(f, theta, squared, out);
  };
  with_compute_type(run, f, theta, out);
}

template <>
bool Kernels<kIsa>::ipnn_backward(Route route, View grad_out, View f, View theta, View norm,
                                  View grad_f, View grad_theta) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2], units = theta.size[0];
  expect_inputs(route, f, theta);
  expect_floats("grad_out", grad_out, {batch, units});
  if (given(norm)) expect_floats("norm", norm, {batch, units});
  expect_optional_output("grad_f", grad_f, {batch, fields, dim});
  expect_optional_output("grad_theta", grad_theta, {units, fields});
  if (is_empty(f, theta)) {
    write_zeros(grad_f);
    write_zeros(grad_theta);
    return false;
  }
  const SquaredNormGrad grad{grad_out, norm};
  const auto run = [&]<class T>(T) {
    if (route == Route::packed) return packed_backward<T>(grad, f, theta, grad_f, grad_theta);
    if (route == Route::few_units) {
      few_units_backward<T>(grad, f, theta, grad_f, grad_theta);
    } else {
      direct_backward<T>(grad, f, theta, grad_f, grad_theta);
    }
    return false;
  };
  return with_compute_type(run, f, theta, grad_out, norm, grad_f, grad_theta);
}

}  // namespace fastrec
