// ipnn's packed route: out[b, d] = theta[d]^T G[b] theta[d], where G[b] is the Gram matrix of the
// fields of row b. It is the sum of pairwise/packed.h, with G as the terms and the outer products
// of theta's rows as the weights.
//
// A sum of inner products loses digits where the fields cancel in a projection, and turns infinity
// into NaN. Both passes detect that, and fall back on a more exact way.
#pragma once

#include "kernels/ipnn/common.h"
#include "pairwise/gram.h"
#include "pairwise/outer_product.h"
#include "pairwise/packed_backward.h"

namespace fastrec {
namespace {

// A sum counts as cancelled if it is below this share of its diagonal part: four bits are lost.
constexpr float kCancelled = 1.0f / 16;

// The Layer that pairwise/packed.h asks for.
template <class T>
struct IpnnLayer {
  static constexpr int lanes = kLanes<T>;
  // Rounded inner products would be less exact than PyTorch's rounded projections.
  static constexpr bool bf16_dot = false;

  const View &input, &theta;
  const View &grad_out = kNone, &norm = kNone, &grad_f = kNone, &grad_theta = kNone;
  Gram<T, true> gram{input};
  Index n = input.size[1], rows = input.size[0], units = theta.size[0];
  double row_work = gram.row_work();

  void read_grad_out(Range block, Range panel, Block<T> to) const {
    SquaredNormGrad{grad_out, norm}.read(block, panel, to);
  }

  struct RowScratch {
    Block<T> x, grad_x;  // [N * M][lane]
    T* gram;
  };

  RowScratch row_scratch(Workspace& workspace) const {
    const bool backward = given(grad_f);
    return {workspace.matrix<T>(row_size(input), lanes),
            workspace.matrix<T>(backward ? row_size(input) : 0, lanes),
            workspace.array<T>(backward ? gram.backward_scratch_size() : 0)};
  }

  void load_rows(Range lane_rows, const RowScratch& scratch) const {
    read_transposed(input, lane_rows, all_columns(input), scratch.x);
  }

  void terms(Block<T> to, const RowScratch& scratch) const { gram.forward(scratch.x.data, to); }

  void write_grad_input(Block<T> grad_terms, Range lane_rows, const RowScratch& scratch) const {
    gram.backward(grad_terms, scratch.x.data, scratch.grad_x.data, scratch.gram);
    write_transposed<T>(scratch.grad_x, grad_f, lane_rows, all_columns(grad_f));
  }

  struct UnitScratch {
    Block<T> theta_t, grad_theta_t;  // [N][lane]
  };

  UnitScratch unit_scratch(Workspace& workspace) const {
    return {workspace.matrix<T>(n, lanes), workspace.matrix<T>(n, lanes)};
  }

  // Off the diagonal a weight counts twice, for G[i, j] and G[j, i].
  void weights(Range lane_units, Block<T> to, const UnitScratch& scratch) const {
    read_transposed(theta, lane_units, {0, n}, scratch.theta_t);
    outer_product<T>(n, scratch.theta_t.data, 2, to);
  }

  void write_grad_weight(Block<T> grad_weights, Range lane_units,
                         const UnitScratch& scratch) const {
    read_transposed(theta, lane_units, {0, n}, scratch.theta_t);
    outer_product_backward<T>(n, scratch.theta_t.data, 2, grad_weights, scratch.grad_theta_t);
    write_transposed<T>(scratch.grad_theta_t, grad_theta, lane_units, {0, n});
  }
};

// Computes one squared norm from its projection, which does not cancel.
template <class T>
T squared_norm(const View& f, const View& theta, Index row, Index unit) {
  const Index dim = f.size[2];
  Vec<T> total{};
  for (Index m = 0; m < dim; m += kLanes<T>) {
    const Index count = min(kLanes<T>, dim - m);
    Vec<T> projection{};
    for (Index i = 0; i < f.size[1]; ++i) {
      T weight = 0, field[kLanes<T>] = {};
      read_values(theta, unit * theta.stride[0] + i * theta.stride[1], 1, 1, &weight);
      read_values(f, row * f.stride[0] + i * f.stride[1] + m * f.stride[2], f.stride[2], count,
                  field);
      projection += weight * load(field);
    }
    total += first_lanes<T>(count) ? projection * projection : Vec<T>{};
  }
  return sum_lanes(total);
}

template <class T>
void packed_forward(const View& f, const View& theta, bool squared, const View& out) {
  // Negative if the sum has cancelled, and NaN if it is not finite, since sum - sum turns infinity
  // into NaN. Takes scalars or vectors.
  const auto margin = [](auto sum, auto diagonal) {
    return sum - kCancelled * diagonal + (sum - sum);
  };
  const auto finish = [&](Range rows, Range units, Block<T> diagonal_sums, Block<T> sums) {
    for (Index r = 0; r < rows.size(); ++r) {
      Vec<Int<T>> valid = ~Vec<Int<T>>{};
      for (Index d = 0; d < units.size(); d += kLanes<T>) {
        const Vec<T> diagonal = load(diagonal_sums[r] + d), sum = load(sums[r] + d) + diagonal;
        store(sums[r] + d, sum);
        valid &= margin(sum, diagonal) >= 0;
      }
      if (sum_lanes(valid) == -kLanes<T>) continue;  // every lane is true, which is -1
      for (Index d = 0; d < units.size(); ++d) {
        if (margin(sums[r][d], diagonal_sums[r][d]) >= 0) continue;
        sums[r][d] = squared_norm<T>(f, theta, rows.begin + r, units.begin + d);
      }
    }
    write_norms(sums, squared, out, rows, units);
  };
  packed_pairs_forward<T>(IpnnLayer<T>{f, theta}, out, Diagonal::separate, finish);
}

// Returns whether the fields cancel in the units' projections, as when they share a large offset
// and each row of theta sums to zero. `gram` is a packed, weighted sum of the rows' Gram matrices.
// For each unit, theta^T gram theta is compared with its diagonal part, and the ratios are
// averaged.
template <class T>
bool fields_cancel(const T* gram, const View& theta) {
  const Index units = theta.size[0], fields = theta.size[1];
  const PackedTheta<T> theta_t(theta);
  Workspace workspace;
  const Block<T> symmetric = workspace.matrix<T>(fields, fields);
  const Block<T> products = workspace.matrix<T>(fields, kPanelColumns);
  for (Index i = 0; i < fields; ++i) symmetric[i][i] = gram[i];
  for_off_diagonal(fields, [&](Index pair, Index i, Index j) {
    symmetric[i][j] = symmetric[j][i] = gram[pair];
  });
  Vec<T> ratios{};
  for (Range panel_units : Blocks{{0, units}, kPanelColumns}) {
    const Index count = panel_units.size();
    const Block<T> panel = theta_t.panel(panel_units.begin);
    gemm(row_major(symmetric), panel, {fields, count, fields}, products, Update::overwrite);
    for (Index d = 0; d < count; d += kLanes<T>) {
      Vec<T> total{}, diagonal{};
      for (Index i = 0; i < fields; ++i) {
        const Vec<T> weight = load(panel[i] + d);
        total += weight * load(products[i] + d);
        diagonal += weight * weight * gram[i];
      }
      const auto valid = first_lanes<T>(count - d) & (diagonal > 0);
      // Rounding can leave a sum that has cancelled completely below zero.
      ratios += valid ? diagonal / (total < 0 ? -total : total) : Vec<T>{};
    }
  }
  return kCancelled * sum_lanes(ratios) > units;
}

// Returns whether the fields cancel. The gradient of theta is then a small difference of large
// inner products, and has lost digits that float64 would keep.
template <class T>
bool packed_backward(const SquaredNormGrad& grad, const View& f, const View& theta,
                     const View& grad_f, const View& grad_theta) {
  const IpnnLayer<T> layer{f, theta, grad.grad_out, grad.norm, grad_f, grad_theta};
  if (!given(grad_theta) || std::is_same_v<T, double>) {
    packed_pairs_backward<T>(layer, given(grad_f), given(grad_theta));
    return false;
  }
  const Buffer<T> gram(triangle_size(layer.n));
  packed_pairs_backward<T>(layer, given(grad_f), true, gram);
  return fields_cancel<T>(gram, theta);
}

}  // namespace
}  // namespace fastrec
