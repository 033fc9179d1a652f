// The signature of every kernel. The files under kernels/ define them, and are compiled once for
// each instruction set.
//
// Inputs come first and outputs last. An output may be None if it is a gradient that is not needed,
// or if it serves only a backward pass that will not run.
//
// The folders build on each other in this order:
//   runtime/    tensor views, threads and memory, compiled once
//   simd/       vectors, dtype conversion, transposes and prefetching
//   core/       block input and output, parallel loops and reductions, scratch memory
//   gemm/       matrix multiplication: micro-kernels, and in blocked/ the GEMM of whole tensors
//   pairwise/   sums and products over the pairs of fields
//   embedding/  field layout, gather, sort and segment sums
//   kernels/    the operations
#pragma once

#include "runtime/view.h"

namespace fastrec {

enum class Isa { baseline, avx2, avx512 };

// A route is one of a kernel's alternative algorithms. A kernel that has several takes the route as
// its first argument, and throws if that route cannot serve the other arguments. Each kernel has
// one `choose_route`. If that is beside the kernel, `automatic` asks for its choice, and the kernel
// returns the route that ran. For ipnn and opnn it is in the Python launcher. Python passes
// routes by the names in bindings.cpp.
enum class Route {
  automatic,
  by_features,
  by_pairs,
  by_rows,
  copy,
  direct,
  few_units,
  gemm,
  lanewise,
  packed,
  pool,
  strips,
  zero_skipping,
};

// The members of `Rule` in fastrec/ops/update_rows/rule.py, in the same order. All have one type,
// so that a row of a tensor can hold them.
template <class T>
struct UpdateRule {
  T lr;
  T decay_factor;  // multiplies the weight, for decoupled weight decay
  T grad_sign;     // -1 to maximize
  T weight_decay;
  T one_minus_beta1;
  T beta2;
  T one_minus_beta2;
  T eps;
  T momentum;
  T one_minus_dampening;
  T min_weight;  // a smaller weight is flushed to zero
  T min_moment;  // likewise for exp_avg and the momentum buffer
  T centered;    // 0 or 1
  T nesterov;    // 0 or 1
};

// An embedding table with its optimizer's state and rule. A state that the optimizer does not have
// is None. In Python it is the tuple (weight, *States, Rule).
struct TableUpdate {
  View weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer;
  UpdateRule<double> rule;
};

template <Isa>
struct Kernels {
  // Has every thread do this many multiply-adds in registers, which measures the FMA peak.
  static void fma_loop(Index multiply_adds, bool bf16_dot);

  // Routes: strips, lanewise.
  static Route fm_forward(Route route, View f, bool reduce, View out);
  static Route fm_backward(Route route, View grad_out, View f, bool reduce, View grad_f);

  // Routes of the backward pass: gemm, by_features.
  static void fm_dense_forward(View z, View v, View out, View rest_sum, View largest_index);
  static Route fm_dense_backward(Route route, View grad_out, View z, View v, View rest_sum,
                                 View largest_index, View grad_z, View grad_v);

  // Routes: direct, few_units, packed. The backward pass returns true if `grad_theta` lost digits
  // to cancellation, and should be computed again in float64.
  static void ipnn_forward(Route route, View f, View theta, bool squared, View out);
  static bool ipnn_backward(Route route, View grad_out, View f, View theta, View norm, View grad_f,
                            View grad_theta);

  // Routes: direct, packed.
  static void opnn_forward(Route route, View f, View weight, View out, View field_sum);
  static void opnn_backward(Route route, View grad_out, View weight, View field_sum,
                            View grad_field_sum, View grad_weight);

  static void text_cnn_forward(View tokens, View table, View weight, View bias, View lengths,
                               Index pad_left, Index pad_right, View out, View argmax);
  static void text_cnn_backward(View grad_out, View tokens, View table, View weight, View lengths,
                                View argmax, Index pad_left, Index pad_right, Index padding_idx,
                                View grad_table, View grad_weight, View grad_bias);

  // Routes: lanewise, by_rows.
  static Route pair_inner_forward(Route route, View f, View out);
  static Route pair_inner_backward(Route route, View grad_out, View f, View grad_f);

  // Routes: by_rows, lanewise.
  static Route pair_product_forward(Route route, View f, View out);
  static Route pair_product_backward(Route route, View grad_out, View f, View grad_f);

  // Routes: lanewise, by_pairs.
  static Route pair_kernel_forward(Route route, View f, View kernel, View out);
  static Route pair_kernel_backward(Route route, View grad_out, View f, View kernel, View grad_f,
                                    View grad_kernel);

  // Routes: by_rows, lanewise. `out_axes` is 1, 2 or 3, for an output of [B], [B, P] or [B, P, M].
  static Route ffm_forward(Route route, View f, Index fields, int out_axes, View out);
  static Route ffm_backward(Route route, View grad_out, View f, Index fields, int out_axes,
                            View grad_f);

  // The backward pass of a look-up writes the distinct rows that the batch touches to the start of
  // `rows`, writes their gradients to the start of `grad_table` and `grad_linear`, and returns
  // their number. If `rows` is None, the gradients are dense, with the shapes of the tables, and
  // the number means nothing.
  //
  // Routes of lookup_forward: copy, pool.
  static Route lookup_forward(Route route, View ids, View table, View values, View layout,
                              bool mean, View out);
  static Index lookup_backward(View grad_out, View ids, Index table_rows, View values, View layout,
                               bool mean, View rows, View grad_table);

  static void lookup_fm_forward(View ids, View table, View linear, View values, View layout,
                                bool mean, View out, View term_sums);
  static Index lookup_fm_backward(View grad_out, View ids, View table, View values, View term_sums,
                                  View layout, bool mean, View rows, View grad_table,
                                  View grad_linear);

  static void lookup_ffm_forward(View ids, View table, View linear, View values, View layout,
                                 bool mean, View out);
  static Index lookup_ffm_backward(View grad_out, View ids, View table, View values, View layout,
                                   bool mean, View rows, View grad_table, View grad_linear);

  // Does nothing and returns false unless `rows` are rows of `weight`, strictly ascending. With
  // `all_rows`, the other rows take the step too, with a gradient of zero.
  static bool update_rows(View rows, View grad, View weight, View exp_avg, View exp_avg_sq,
                          View max_exp_avg_sq, View momentum_buffer, UpdateRule<double> rule,
                          bool all_rows);
  // Has each row r that `ids` name, or every row if that is None, take the steps of `history` from
  // steps_taken[r] on with a gradient of zero. It then sets steps_taken[r] to the history's length.
  static void replay_steps(View ids, View layout, View history, View steps_taken, View weight,
                           View exp_avg, View exp_avg_sq, View max_exp_avg_sq,
                           View momentum_buffer);

  // Takes a training step of an FM, or of an FFM if `field_aware`. The loss is the weighted mean of
  // the squared errors or of the log losses. It writes each row's score, `bias` included, and the
  // loss's gradient with respect to that score.
  static void fm_step(View ids, View values, View layout, bool mean, bool field_aware, double bias,
                      View targets, View row_weights, bool squared_error, TableUpdate table,
                      TableUpdate linear, View scores, View grad_scores);

  // Routes: gemm, zero_skipping. With `bf16_dot`, bfloat16 operands are multiplied in pairs.
  static Route matmul(Route route, View a, View b, bool bf16_dot, View out);
  static Route linear_forward(Route route, View x, View weight, View bias, View other, bool relu,
                              View seed, Index threshold, double scale, bool bf16_dot, View out);

  // `statistics` [2, D] holds each unit's mean and the inverse of its standard deviation. They are
  // those of `x` if `training`, and the running ones otherwise.
  static void batch_norm_forward(View x, View weight, View bias, View running_mean,
                                 View running_var, bool training, double momentum, double eps,
                                 View seed, Index threshold, double scale, View out,
                                 View statistics);
  static void batch_norm_backward(View grad_out, View x, View weight, View bias, View statistics,
                                  bool training, View seed, Index threshold, double scale,
                                  View grad_x, View grad_weight, View grad_bias);

  static void relu_dropout_forward(View x, View other, View bias, View seed, Index threshold,
                                   double scale, View out);
  static void relu_dropout_backward(View grad_out, View out, double scale, View grad_x,
                                    View grad_bias);
};

}  // namespace fastrec
