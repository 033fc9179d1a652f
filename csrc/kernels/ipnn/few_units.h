// ipnn's few_units route, for up to a panel of units.
//
// So few units would leave lanes empty, so each lane holds one row of the batch instead. A vector's
// worth of rows, transposed, is a matrix X [N, M * lanes], and the projections are theta @ X.
#pragma once

#include "core/lanewise.h"
#include "core/reduce.h"
#include "gemm/gemm.h"
#include "gemm/lanewise.h"
#include "kernels/ipnn/common.h"

namespace fastrec {
namespace {

template <class T>
void few_units_forward(const View& f, const View& theta, bool squared, const View& out) {
  constexpr Index lanes = kLanes<T>;
  const Index fields = f.size[1], units = theta.size[0], ld = f.size[2] * lanes;
  const Buffer<T> weights(units * fields);
  read_all<T>(theta, weights);
  const LanewiseCost cost{double(units * row_size(f)), units * ld};
  parallel_for_lanewise<T>(f, kNone, out, cost, [&](LanewiseRows<T> rows) {
    const Block<T> projections{rows.scratch, ld};
    gemm(MatrixA<T>{weights, fields, 1}, {rows.input, ld}, {units, ld, fields}, projections,
         Update::overwrite);
    for (Index d = 0; d < units; ++d) {
      Vec<T> sum{};
      for (Index m = 0; m < projections.ld; m += lanes) {
        sum += load(projections[d] + m) * load(projections[d] + m);
      }
      T* to = rows.output + d * lanes;
      store(to, sum);
      if (squared) continue;
      for (int r = 0; r < lanes; ++r) to[r] = square_root(to[r]);
    }
  });
}

// With G [D, M * lanes] = 2 * projection * (the gradient of its squared norm):
//     grad_theta = G @ X^T, summed in each lane and at last across them      grad_X = theta^T @ G
template <class T>
void few_units_backward(const SquaredNormGrad& grad, const View& f, const View& theta,
                        const View& grad_f, const View& grad_theta) {
  constexpr Index lanes = kLanes<T>;
  // A lane's running sum gains a term for each vector of rows, and each term is itself a sum over
  // M. So each counts as 16, which keeps a partial to 8192 / 16 = 512 of them (see split_k_count).
  constexpr Index kTermWeight = 16;
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2], units = theta.size[0];
  const Index ld = dim * lanes, size = units * fields;
  const Buffer<T> weights(size);
  read_all<T>(theta, weights);
  const double work = batch * row_size(f) * (3 * units + 4 * kMoveCost);
  const Index workers = worker_count(work, ceil_div(batch, lanes));
  const Partials<T> partials(split_k_count(kTermWeight * batch / lanes, workers), size);

  const auto run_part = [&](Range own_rows, T* partial, Workspace& workspace) {
    const Block<T> x = workspace.matrix<T>(fields, ld);
    const Block<T> x_by_column{x.data, lanes};  // the same memory as [N * M][lane]
    const Block<T> g = workspace.matrix<T>(units, ld);
    const Block<T> grad_squares = workspace.matrix<T>(lanes, round_to_vectors<T>(units));
    const Block<T> grad_squares_t = workspace.matrix<T>(units, lanes);
    const Block<T> lane_sums = workspace.matrix<T>(size, lanes);
    fill_zero(lane_sums.data, size * lanes);
    const auto add_to_lane_sums = [lane_sums, fields](Index d, Index i, Vec<T> sum) FASTREC_INLINE {
      store(lane_sums[d * fields + i], load(lane_sums[d * fields + i]) + sum);
    };
    for (Range rows : Blocks{own_rows, lanes}) {
      read_transposed(f, rows, all_columns(f), x_by_column);
      grad.read(rows, {0, units}, grad_squares);
      transpose(grad_squares, rows.size(), units, grad_squares_t, Padding::zeros);
      gemm(MatrixA<T>{weights, fields, 1}, x, {units, ld, fields}, g, Update::overwrite);
      const auto valid = first_lanes<T>(rows.size());  // a padding lane may hold 0 * inf
      for (Index d = 0; d < units; ++d) {
        const Vec<T> scale = 2 * load(grad_squares_t[d]);
        for (Index m = 0; m < g.ld; m += lanes)
          store(g[d] + m, valid ? scale * load(g[d] + m) : Vec<T>{});
      }
      if (given(grad_theta)) {
        lanewise_gemm<T>({g.data, ld, lanes}, {x.data, ld, lanes}, {0, units}, {0, fields}, dim,
                         add_to_lane_sums);
      }
      if (given(grad_f)) {  // grad_X overwrites X
        gemm(MatrixA<T>{weights, 1, fields}, g, {fields, ld, units}, x, Update::overwrite);
        write_transposed<T>(x_by_column, grad_f, rows, all_columns(grad_f));
      }
    }
    for (Index k = 0; k < size; ++k) partial[k] = sum_lanes(load(lane_sums[k]));
  };
  const T* sums = parallel_reduce(partials, batch, lanes, run_part);
  if (given(grad_theta)) write_values(sums, size, grad_theta, 0);
}

}  // namespace
}  // namespace fastrec
