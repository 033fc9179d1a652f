// The arithmetic of an optimizer's step. SGD, Adagrad, RMSprop and Adam each use some stages of
// `step_vector`, which follows fastrec/ops/update_rows/reference.py.
//
// Every multiply-add is explicit. The compiler would otherwise choose which ones to fuse, and a
// replayed step might not have the bits of one that was taken at once.
#pragma once

#include "simd/math.h"
#include "simd/prefetch.h"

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

// The stages that a step has. Where this is a constant, the others are compiled away.
struct Stages {
  bool has[kTensors];
  bool l2_penalty, centered, nesterov;

  // Returns whether these are the stages of Adam without AMSGrad, which get loops of their own.
  bool is_adam() const {
    return has[kExpAvg] && has[kExpAvgSq] && !has[kMaxExpAvgSq] && !has[kMomentumBuffer] &&
           !centered;
  }
};

template <class T>
FASTREC_INLINE inline Stages adam_stages(const UpdateRule<T>& rule) {
  return {.has = {true, true, true, false, false},
          .l2_penalty = rule.weight_decay != 0,
          .centered = false,
          .nesterov = false};
}

// Updates one vector of the weight and of each state. `grad` has been multiplied by its sign.
template <class T>
FASTREC_INLINE inline void step_vector(const UpdateRule<T>& rule, const Stages& stages, Vec<T> grad,
                                       Vec<T> (&values)[kTensors]) {
  using V = Vec<T>;
  const auto scale_add = [](T a, V b, V c)
                             FASTREC_INLINE { return multiply_add<T>(broadcast(a), b, c); };
  auto& [weight, exp_avg, exp_avg_sq, max_exp_avg_sq, buffer] = values;
  if (stages.l2_penalty) grad = scale_add(rule.weight_decay, weight, grad);
  V step = grad;
  if (stages.has[kExpAvg]) {
    exp_avg = scale_add(rule.one_minus_beta1, grad - exp_avg, exp_avg);
    if (!stages.centered) step = exp_avg;
  }
  if (stages.has[kExpAvgSq]) {
    exp_avg_sq = multiply_add<T>(rule.one_minus_beta2 * grad, grad, rule.beta2 * exp_avg_sq);
    V variance = exp_avg_sq;
    if (stages.has[kMaxExpAvgSq])
      variance = max_exp_avg_sq = vector_max(max_exp_avg_sq, exp_avg_sq);
    if (stages.centered) variance = multiply_add<T>(-exp_avg, exp_avg, variance);
    step /= vector_sqrt<T>(variance) + rule.eps;
  }
  if (stages.has[kMomentumBuffer]) {
    buffer = scale_add(rule.momentum, buffer, rule.one_minus_dampening * step);
    step = stages.nesterov ? scale_add(rule.momentum, buffer, step) : buffer;
    buffer = flush_below(rule.min_moment, buffer);
  }
  if (stages.has[kExpAvg]) exp_avg = flush_below(rule.min_moment, exp_avg);
  weight = flush_below(rule.min_weight, scale_add(-rule.lr, step, rule.decay_factor * weight));
}

// Updates `count` values of each block, rounded up to whole vectors. A null block is a state that
// the optimizer does not have. With `streaming`, it prefetches what follows in each block's table.
template <bool streaming = false, class T>
FASTREC_NOINLINE void apply_rule(const UpdateRule<T>& given_rule, const T* grad, T* const* blocks,
                                 Index count) {
  // The divider keeps the processor from running far enough ahead to start these loads itself.
  constexpr std::uintptr_t kBytesAhead = 2048;
  const UpdateRule<T> rule = given_rule;  // no store can change a copy, so it stays in registers
  const auto run = [&](const Stages stages) FASTREC_INLINE {
    for (Index i = 0; i < count; i += kLanes<T>) {
      Vec<T> values[kTensors] = {};
      unroll<kTensors>([&](auto t) FASTREC_INLINE {
        if (!stages.has[t]) return;
        values[t] = load(blocks[t] + i);
        const auto address = reinterpret_cast<std::uintptr_t>(blocks[t] + i);
        if (streaming) prefetch(reinterpret_cast<const void*>(address + kBytesAhead));
      });
      step_vector(rule, stages, rule.grad_sign * load(grad + i), values);
      unroll<kTensors>([&](auto t) FASTREC_INLINE {
        if (stages.has[t]) store(blocks[t] + i, values[t]);
      });
    }
  };
  Stages stages{{}, rule.weight_decay != 0, rule.centered != 0, rule.nesterov != 0};
  unroll<kTensors>([&](auto t) FASTREC_INLINE { stages.has[t] = blocks[t] != nullptr; });
  if (stages.is_adam()) return run(adam_stages(rule));
  run(stages);
}

}  // namespace
}  // namespace fastrec
