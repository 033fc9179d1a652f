// The arithmetic of an optimizer's step. SGD, Adagrad, RMSprop and Adam each use some stages of
// `apply_rule`, which follows fastrec/ops/update_rows/reference.py.
#pragma once

#include "simd/vector.h"

namespace fastrec {
namespace {

// The tensors that a step updates.
enum { kWeight, kExpAvg, kExpAvgSq, kMaxExpAvgSq, kMomentumBuffer, kTensors };

// Rounds each member to the compute type.
template <class T>
UpdateRule<T> rounded(const UpdateRule<double>& rule) {
  constexpr int kMembers = sizeof rule / sizeof(double);
  double wide[kMembers];
  T narrow[kMembers];
  std::memcpy(wide, &rule, sizeof wide);
  for (int i = 0; i < kMembers; ++i) narrow[i] = wide[i];
  UpdateRule<T> result;
  std::memcpy(&result, narrow, sizeof result);
  return result;
}

template <class T>
FASTREC_INLINE inline Vec<T> vector_sqrt(Vec<T> vector) {
  unroll<kLanes<T>>([&](auto i) FASTREC_INLINE { vector[int(i)] = square_root(vector[int(i)]); });
  return vector;
}

// Sets the lanes whose magnitude is below `threshold` to zero. NaN stays.
template <class T>
FASTREC_INLINE inline Vec<T> flush_below(T threshold, Vec<T> vector) {
  using Bits = Vec<Int<T>>;
  const auto magnitude = (Vec<T>)((Bits)vector & ~(Bits)broadcast(T(-0.0)));
  return magnitude < threshold ? Vec<T>{} : vector;
}

// Updates `count` values of each block, rounded up to whole vectors. A null block is a state that
// the optimizer does not have.
//
// It is never inlined, so that the compiler fuses the same multiply-adds for every caller. A step
// then has the same bits whether it is taken at once or replayed.
template <class T>
FASTREC_NOINLINE void apply_rule(const UpdateRule<T>& given_rule, const T* grad, T* const* blocks,
                                 Index count) {
  using V = Vec<T>;
  const UpdateRule<T> rule = given_rule;  // no store can change a copy, so it stays in registers
  const bool centered = rule.centered != 0, nesterov = rule.nesterov != 0;
  const bool has_l2 = rule.weight_decay != 0;
  for (Index i = 0; i < count; i += kLanes<T>) {
    const auto get = [&](int tensor) FASTREC_INLINE { return load(blocks[tensor] + i); };
    const auto set = [&](int tensor, V value) FASTREC_INLINE { store(blocks[tensor] + i, value); };
    const V weight = get(kWeight);
    V g = rule.grad_sign * load(grad + i);
    if (has_l2) g += rule.weight_decay * weight;
    V exp_avg{};
    if (blocks[kExpAvg]) {
      exp_avg = get(kExpAvg) + rule.one_minus_beta1 * (g - get(kExpAvg));
      set(kExpAvg, flush_below(rule.min_moment, exp_avg));
    }
    V step = blocks[kExpAvg] && !centered ? exp_avg : g;
    if (blocks[kExpAvgSq]) {
      V exp_avg_sq = rule.beta2 * get(kExpAvgSq) + rule.one_minus_beta2 * g * g;
      set(kExpAvgSq, exp_avg_sq);
      if (blocks[kMaxExpAvgSq]) {
        exp_avg_sq = vector_max(get(kMaxExpAvgSq), exp_avg_sq);
        set(kMaxExpAvgSq, exp_avg_sq);
      }
      step /= vector_sqrt<T>(centered ? exp_avg_sq - exp_avg * exp_avg : exp_avg_sq) + rule.eps;
    }
    if (blocks[kMomentumBuffer]) {
      const V buffer = rule.momentum * get(kMomentumBuffer) + rule.one_minus_dampening * step;
      set(kMomentumBuffer, flush_below(rule.min_moment, buffer));
      step = nesterov ? step + rule.momentum * buffer : buffer;
    }
    set(kWeight, flush_below(rule.min_weight, rule.decay_factor * weight - rule.lr * step));
  }
}

}  // namespace
}  // namespace fastrec
