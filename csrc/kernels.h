// Every kernel's signature. Each file under kernels/ defines its own, once per instruction set.
// Inputs come first and results last. A gradient that is not wanted is passed as None, and so are
// the results that serve only the backward pass, where there will be none.
#pragma once

#include "view.h"

namespace fastrec {

enum class Isa { baseline, avx2, avx512 };

// The numbers of `Rule` in fastrec/ops/update_rows/rule.py, in its order.
struct UpdateRule {
  double rate, shrink, sign, decay, mean_gain, square_keep, square_gain, eps, momentum, push;
  double centered, nesterov;
};

template <Isa>
struct Kernels {
  static void fm_forward(View f, bool reduce, View out);
  static void fm_backward(View grad, View f, bool reduce, View df);

  static void fm_dense_forward(View z, View v, View out, View rest, View largest);
  static void fm_dense_backward(View grad, View z, View v, View rest, View largest, View dz,
                                View dv);

  // `packed` chooses the route through packed pairs (pairs.h) over the direct one.
  static void ipnn_forward(bool packed, View f, View theta, bool squared, View out);
  // Returns true if `dtheta` lost digits to cancellation, and should be computed in float64.
  static bool ipnn_backward(bool packed, View grad, View f, View theta, View norm, View df,
                            View dtheta);

  static void opnn_forward(bool packed, View f, View weight, View out, View sum);
  static void opnn_backward(bool packed, View grad, View weight, View sum, View dsum, View dweight);

  static void text_cnn_forward(View tokens, View table, View weight, View bias, View lengths,
                               Index left, Index right, View out, View where);
  static void text_cnn_backward(View grad, View tokens, View table, View weight, View lengths,
                                View where, Index left, Index right, Index frozen_word, View dtable,
                                View dweight, View dbias);

  static void pair_inner_forward(View f, View out);
  static void pair_inner_backward(View grad, View f, View df);

  static void pair_product_forward(View f, View out);
  static void pair_product_backward(View grad, View f, View df);

  static void pair_kernel_forward(View f, View kernel, View out);
  static void pair_kernel_backward(View grad, View f, View kernel, View df, View dkernel);

  static void ffm_forward(View f, Index fields, int kept, View out);
  static void ffm_backward(View grad, View f, Index fields, int kept, View df);

  // Going back, these fill the start of `rows` and the sums, and return how many rows there are.
  // Without `rows`, the sums are whole gradients of the tables.
  static void lookup_forward(View ids, View table, View values, View layout, bool mean, View out);
  static Index lookup_backward(View grad, View ids, Index table_rows, View values, View layout,
                               bool mean, View rows, View sums);

  static void lookup_fm_forward(View ids, View table, View linear, View values, View layout,
                                bool mean, View out, View parts);
  static Index lookup_fm_backward(View grad, View ids, View table, View values, View parts,
                                  View layout, bool mean, View rows, View sums, View linear_sums);

  static void lookup_ffm_forward(View ids, View table, View linear, View values, View layout,
                                 bool mean, View out);
  static Index lookup_ffm_backward(View grad, View ids, View table, View values, View layout,
                                   bool mean, View rows, View sums, View linear_sums);

  // Does nothing and returns false unless `rows` are rows of `weight`, strictly ascending.
  static bool update_rows(View rows, View grad, View weight, View mean, View square, View peak,
                          View velocity, UpdateRule rule);

  // Does nothing and returns false where torch.mm would be faster.
  static bool sparse_product(View left, View right, View out);

  static void relu_dropout_forward(View x, View other, View bias, View seed, Index threshold,
                                   double scale, View out);
  static void relu_dropout_backward(View grad, View out, double scale, View dx, View dbias);
};

}  // namespace fastrec
