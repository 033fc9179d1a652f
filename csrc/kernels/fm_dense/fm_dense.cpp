// out[b] = sum_{i < j} <v_i, v_j> z[b, i] z[b, j]; z is [B, n] and v is [n, k].
//
// With the terms t_i = z_i v_i this is (||sum t||^2 - sum ||t_i||^2) / 2. That takes one GEMM, but
// cancels when one term dominates. So each row's largest term is kept out of the sum:
//     out = (||rest_sum||^2 - sum_{i != largest} ||t_i||^2) / 2 + <t_largest, rest_sum>
// What still cancels is no larger than the pairs that the largest term takes part in.
//
// The forward pass saves `rest_sum` [B, k] and `largest_index` [B]. With s = rest_sum + t_largest:
//     grad_z[b, i] = grad_out[b] * <v_i, s - t_i>
//     grad_v[i] = sum_b grad_out[b] * z_i * (s - t_i)
// For the largest term, `rest_sum` takes the place of s - t_i. The backward pass has two routes:
//   gemm          Two GEMMs for each block of rows.
//   by_features   One pass over v, for so few rows that transposing v costs more than the GEMMs.
#include "kernels/fm_dense/backward_by_features.h"
#include "kernels/fm_dense/backward_gemm.h"
#include "kernels/fm_dense/forward.h"

namespace fastrec {
namespace {

// The limits are where the two routes were measured to cross.
Route choose_route(const View& z, const View& v) {
  const Index v_size = v.size[0] * v.size[1];
  const bool few_rows = v_size >= 1024 && z.size[0] <= min(64, 12 + v_size / 4096);
  return few_rows ? Route::by_features : Route::gemm;
}

void expect_inputs(const View& z, const View& v) {
  expect_floats("z", z, {z.size[0], z.size[1]});
  expect_floats("v", v, {z.size[1], v.size[1]});
  if (z.size[1] >> 31) throw_invalid("z", "has 2^31 features or more");
}

void expect_saved(const View& z, const View& v, const View& rest_sum, const View& largest_index) {
  const DType compute_type = z.dtype == DType::f64 ? DType::f64 : DType::f32;
  expect_contiguous("rest_sum", rest_sum, {z.size[0], v.size[1]}, compute_type);
  expect_contiguous("largest_index", largest_index, {z.size[0]}, DType::i64);
}

bool has_pairs(const View& z, const View& v) {
  return z.size[0] > 0 && z.size[1] > 1 && v.size[1] > 0;
}

}  // namespace

template <>
void Kernels<kIsa>::fm_dense_forward(View z, View v, View out, View rest_sum, View largest_index) {
  expect_inputs(z, v);
  if (given(rest_sum) || given(largest_index)) expect_saved(z, v, rest_sum, largest_index);
  expect_output("out", out, {z.size[0]});
  if (!has_pairs(z, v)) {
    write_zeros(out);
    write_zeros(rest_sum);
    write_zeros(largest_index);
    return;
  }
  with_compute_type([&]<class T>(T) { forward<T>(z, v, out, rest_sum, largest_index); }, z, v, out);
}

template <>
Route Kernels<kIsa>::fm_dense_backward(Route route, View grad_out, View z, View v, View rest_sum,
                                       View largest_index, View grad_z, View grad_v) {
  expect_inputs(z, v);
  expect_saved(z, v, rest_sum, largest_index);
  expect_floats("grad_out", grad_out, {z.size[0]});
  expect_optional_output("grad_z", grad_z, {z.size[0], z.size[1]});
  expect_optional_output("grad_v", grad_v, {v.size[0], v.size[1]});
  if (route == Route::automatic) route = choose_route(z, v);
  expect_route(route == Route::gemm || route == Route::by_features);
  if (!has_pairs(z, v)) {
    write_zeros(grad_z);
    write_zeros(grad_v);
    return route;
  }
  const auto run = [&]<class T>(T) {
    const auto backward = route == Route::gemm ? backward_gemm<T> : backward_by_features<T>;
    backward(grad_out, z, v, rest_sum, largest_index, grad_z, grad_v);
  };
  with_compute_type(run, z, v, grad_out, grad_z, grad_v);
  return route;
}

}  // namespace fastrec
