// opnn's packed route. It is the sum of pairwise/packed.h, with s s^T as the terms. The weight of a
// pair i < j is weight[d, i, j] + weight[d, j, i].
#pragma once

#include "pairwise/outer_product.h"
#include "pairwise/packed_backward.h"

namespace fastrec {
namespace {

// The Layer that pairwise/packed.h asks for. Its input is the sum of the fields, s.
template <class T>
struct OpnnLayer {
  static constexpr int lanes = kLanes<T>;

  const View &input, &weight;
  const View &grad_out = kNone, &grad_input = kNone, &grad_weight = kNone;
  Index n = weight.size[1], rows = input.size[0], units = weight.size[0];
  double row_work = 2.0 * n * n;
  bool bf16_dot = prefers_bf16_dot(weight);

  void read_grad_out(Range block, Range panel, Block<T> to) const {
    read_padded(grad_out, block, panel, to);
  }

  struct RowScratch {
    Block<T> s, grad_s;  // [M][lane]
  };

  RowScratch row_scratch(Workspace& workspace) const {
    return {workspace.matrix<T>(n, lanes), workspace.matrix<T>(n, lanes)};
  }

  void load_rows(Range lane_rows, const RowScratch& scratch) const {
    read_transposed(input, lane_rows, {0, n}, scratch.s);
  }

  void terms(Block<T> to, const RowScratch& scratch) const {
    outer_product<T>(n, scratch.s.data, 1, to);
  }

  void write_grad_input(Block<T> grad_terms, Range lane_rows, const RowScratch& scratch) const {
    outer_product_backward<T>(n, scratch.s.data, 1, grad_terms, scratch.grad_s);
    write_transposed<T>(scratch.grad_s, grad_input, lane_rows, {0, n});
  }

  // The full matrices of a vector's worth of units, [M * M][lane].
  Block<T> unit_scratch(Workspace& workspace) const { return workspace.matrix<T>(n * n, lanes); }

  void weights(Range lane_units, Block<T> to, Block<T> scratch) const {
    const Block<T> full{scratch.data, lanes};  // with a constant leading dimension
    read_transposed(weight, lane_units, all_columns(weight), full);
    for (Index i = 0; i < n; ++i) store(to[i], load(full[i * n + i]));
    for_off_diagonal(n, [&](Index pair, Index i, Index j) {
      store(to[pair], load(full[i * n + j]) + load(full[j * n + i]));
    });
  }

  void write_grad_weight(Block<T> grad_weights, Range lane_units, Block<T> scratch) const {
    const Block<T> full{scratch.data, lanes};
    for (Index i = 0; i < n; ++i) store(full[i * n + i], load(grad_weights[i]));
    for_off_diagonal(n, [&](Index pair, Index i, Index j) {
      store(full[i * n + j], load(grad_weights[pair]));
      store(full[j * n + i], load(grad_weights[pair]));
    });
    write_transposed<T>(full, grad_weight, lane_units, all_columns(grad_weight));
  }
};

template <class T>
void packed_forward(const View& field_sum, const View& weight, const View& out) {
  const auto finish = [&](Range rows, Range units, Block<T>, Block<T> sums) {
    write<T>(sums, out, rows, units);
  };
  packed_pairs_forward<T>(OpnnLayer<T>{field_sum, weight}, out, Diagonal::included, finish);
}

template <class T>
void packed_backward(const View& grad_out, const View& weight, const View& field_sum,
                     const View& grad_field_sum, const View& grad_weight) {
  const OpnnLayer<T> layer{field_sum, weight, grad_out, grad_field_sum, grad_weight};
  packed_pairs_backward<T>(layer, given(grad_field_sum), given(grad_weight));
}

}  // namespace
}  // namespace fastrec
