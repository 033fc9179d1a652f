// The GEMMs of a hidden layer, on gemm/blocked:
//
//   linear_forward   out = dropout(relu(x @ weight^T + bias + other)); x is [B, K], weight [D, K].
//   matmul           out = a @ b, for the gradients; a is [M, K] and b is [K, N].
//
// After ReLU and dropout over half of a layer's values are zero, and so are those of its gradient
// unless batch norm follows. The zero_skipping route gains by that, and `gemm` is the dense one.
#include "gemm/blocked/blocked.h"

namespace fastrec {
namespace {

// Estimates the share of non-zeros from values that are spread over both axes.
double sampled_density(const View& a) {
  constexpr Index kSamples = 256;
  constexpr Index kShuffle = 97;  // coprime with kSamples, so that it permutes the columns
  Index non_zeros = 0;
  for (Index i = 0; i < kSamples; ++i) {
    const Index row = i * a.size[0] / kSamples;
    const Index column = i * kShuffle % kSamples * a.size[1] / kSamples;
    const Index at = row * a.stride[0] + column * a.stride[1];
    non_zeros += a.dtype == DType::f32 ? data<float>(a)[at] != 0
                                       : (data<std::uint16_t>(a)[at] & 0x7fff) != 0;
  }
  return static_cast<double>(non_zeros) / kSamples;
}

// Estimates the time of skipping the zeros of A, as a share of the dense route's time.
double zero_skipping_cost(const View& a, Index columns, bool bf16_dot) {
  // The two routes were measured to take the same time at this share of non-zero words.
  constexpr double kEvenDensity = kIsa == Isa::avx512 ? 0.52 : 0.7;
  // With fewer accumulators than this, a row waits for the latency of its multiply-adds.
  constexpr double kBusyVectors = 7;
  const double density = sampled_density(a), vectors = ceil_div(columns, kLanes<float>);
  const double word_density = bf16_dot ? density * (2 - density) : density;
  return word_density / kEvenDensity * (vectors < kBusyVectors ? kBusyVectors / vectors : 1);
}

Route multiply(Route route, View a, View b, bool bf16_dot, Epilogue epilogue, bool may_transpose) {
  expect_bf16_dot(bf16_dot);
  expect_route(route == Route::automatic || route == Route::gemm || route == Route::zero_skipping);
  for (const View* view : {&a, &b, &epilogue.residual, &epilogue.out}) {
    if (view->dtype == DType::f64) throw_invalid("float64", "has no GEMM of fastrec's own");
  }
  const Index m = a.size[0], k = a.size[1], n = b.size[1];
  if (m == 0 || n == 0 || k == 0) throw_invalid("a GEMM", "has a size of zero");
  bf16_dot = bf16_dot && Operand::can_pair(a) && Operand::can_pair(b);
  if (route == Route::automatic) {
    double cost = zero_skipping_cost(a, n, bf16_dot);
    // The zeros of B are skipped by computing the transpose, B^T @ A^T.
    const double transposed_cost = may_transpose ? zero_skipping_cost(b, m, bf16_dot) : 1;
    if (transposed_cost < 1 && transposed_cost < 0.8 * cost) {
      const View a_t = transpose_of(a);
      a = transpose_of(b);
      b = a_t;
      epilogue.transposed = true;
      cost = transposed_cost;
    }
    route = cost < 1 ? Route::zero_skipping : Route::gemm;
  }
  BlockedGemm(a, b, {.skips_zeros = route == Route::zero_skipping, .bf16_dot = bf16_dot})
      .run(epilogue);
  return route;
}

}  // namespace

template <>
Route Kernels<kIsa>::matmul(Route route, View a, View b, bool bf16_dot, View out) {
  const Index m = a.size[0], k = a.size[1], n = b.size[1];
  expect_floats("a", a, {m, k});
  expect_floats("b", b, {k, n});
  expect_output("out", out, {m, n});
  return multiply(route, a, b, bf16_dot, {.out = out}, /*may_transpose=*/true);
}

template <>
Route Kernels<kIsa>::linear_forward(Route route, View x, View weight, View bias, View other,
                                    bool relu, View seed, Index threshold, double scale,
                                    bool bf16_dot, View out) {
  const Index batch = x.size[0], features = x.size[1], units = weight.size[0];
  expect_floats("x", x, {batch, features});
  expect_floats("weight", weight, {units, features});
  if (given(bias)) expect_floats("bias", bias, {units});
  if (given(other)) expect_floats("other", other, {batch, units});
  expect_output("out", out, {batch, units});
  const Index padded_units = round_to_vectors<float>(units);
  const Buffer<float> biases(padded_units);
  fill_zero<float>(biases, padded_units);
  if (given(bias)) read_all<float>(bias, biases);
  const Epilogue epilogue{.out = out,
                          .bias = given(bias) ? static_cast<float*>(biases) : nullptr,
                          .residual = other,
                          .relu = relu,
                          .dropout = Dropout(relu ? seed : kNone, threshold, scale)};
  return multiply(route, x, transpose_of(weight), bf16_dot, epilogue, /*may_transpose=*/false);
}

}  // namespace fastrec
