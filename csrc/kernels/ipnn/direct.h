// ipnn's direct route.
//
// f is seen as X [N, B * M], with one column of N values for each (b, m). The projections are the
// GEMM X^T @ theta^T, [B * M, D]. Units lie across the vector lanes, so the epilogue sums the
// squares over m without a horizontal add. The projections are never stored; the backward pass
// recomputes them.
#pragma once

#include "core/reduce.h"
#include "gemm/gemm.h"
#include "kernels/ipnn/common.h"

namespace fastrec {
namespace {

// The columns of X in one block. With a panel of units, they give 24 KB of projections.
template <class T>
constexpr Index kBlockColumns = 384 / sizeof(T);

// A block of the columns of X.
template <class T>
struct ColumnBlock {
  Block<T> values;  // [field][column]
  Range columns;
  Range rows;                      // of f, that the columns come from
  Index row_of[kBlockColumns<T>];  // each column's row, counted from rows.begin

  ColumnBlock(Index fields, Workspace& workspace)
      : values(workspace.matrix<T>(fields, padded_ld<T>(kBlockColumns<T>))) {}

  // Calls body(b, m, column, count) for each row b of f. The row has `count` columns in the block,
  // and the first of them, at `column`, is f[b, :, m].
  template <class Body>
  void for_rows(Index dim, Body body) const {
    for (Index b = rows.begin; b < rows.end; ++b) {
      const Index first = max(columns.begin, b * dim), last = min(columns.end, (b + 1) * dim);
      body(b, first - b * dim, first - columns.begin, last - first);
    }
  }

  void read(const View& f, Range wanted) {
    const Index dim = f.size[2];
    columns = wanted;
    rows = {columns.begin / dim, ceil_div(columns.end, dim)};
    for_rows(dim, [&](Index b, Index, Index column, Index count) {
      for (Index c = 0; c < count; ++c) row_of[column + c] = b - rows.begin;
    });
    if (dim == 1) return read_transposed(f, rows, all_columns(f), values);
    for_rows(dim, [view = f, to = values](Index b, Index m, Index column, Index count) {
      for (Index i = 0; i < view.size[1]; ++i) {
        const Index offset = b * view.stride[0] + i * view.stride[1] + m * view.stride[2];
        read_values(view, offset, view.stride[2], count, to[i] + column);
      }
    });
  }

  // Writes the gradient of these columns from grad[column][field]. It overwrites `values`.
  void write_grad(ConstBlock<T> grad, const View& grad_f) const {
    const Index fields = grad_f.size[1], dim = grad_f.size[2];
    if (dim == 1) return write<T>(grad, grad_f, rows, all_columns(grad_f));
    transpose(grad, columns.size(), fields, values, Padding::zeros);
    for_rows(dim, [&, view = grad_f, from = values](Index b, Index m, Index column, Index count) {
      for (Index i = 0; i < fields; ++i) {
        write_values(from[i] + column, count, view, (b * fields + i) * dim + m);
      }
    });
  }
};

inline double direct_work(const View& f, const View& theta) {
  return double(f.size[0]) * row_size(f) * (round_to_vectors<float>(theta.size[0]) + 2 * kMoveCost);
}

// The forward epilogue: squares[row_of[c]][d] += projection[c][d]^2 for a tile of projections.
// Neighbouring columns of the same row are summed in registers first.
template <class T, int R, int V>
FASTREC_INLINE inline void add_squares(const Tile<T, R, V>& tile, const Index* row_of,
                                       Block<T> squares) {
  Vec<T> pending[V] = {};
  unroll<R>([&](auto r) FASTREC_INLINE {
    unroll<V>([&](auto v) FASTREC_INLINE { pending[v] += tile.sums[r][v] * tile.sums[r][v]; });
    const Index row = row_of[tile.row + r];
    if (r + 1 < R && row_of[tile.row + r + 1] == row) return;
    unroll<V>([&](auto v) FASTREC_INLINE {
      T* sum = squares[row] + tile.column + v * kLanes<T>;
      store(sum, load(sum) + pending[v]);
      pending[v] = Vec<T>{};
    });
  });
}

template <class T>
void direct_forward(const View& f, const View& theta, bool squared, const View& out) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2], units = theta.size[0];
  const bool bf16_dot = prefers_bf16_dot(f);
  const PackedTheta<T> theta_t(theta);
  const double work = direct_work(f, theta);
  const Index workers = worker_count(work, batch * ceil_div(units, kPanelColumns));
  // The units are split among workers only if there are too few rows to go round.
  const Index unit_groups = batch < 4 * workers ? workers : 1;
  const Index task_rows =
      balanced_block_size(batch, workers / unit_groups, {.limit = kBlockColumns<T> / dim});
  const Index task_units =
      balanced_block_size(units, unit_groups, {.limit = units, .multiple = kPanelColumns});
  const Index unit_tasks = ceil_div(units, task_units);
  const auto run_task = [&](Index task, Workspace& workspace) {
    const Range rows = all_rows(f).subrange(task / unit_tasks * task_rows, task_rows);
    const Range own_units = all_rows(theta).subrange(task % unit_tasks * task_units, task_units);
    const Block<T> squares = workspace.matrix<T>(task_rows, padded_ld<T>(task_units));
    fill_zero(squares.data, task_rows * squares.ld);
    ColumnBlock<T> x(fields, workspace);
    const Index block_columns =
        balanced_block_size(rows.size() * dim, 1, {.limit = kBlockColumns<T>});
    for (Range columns : Blocks{{rows.begin * dim, rows.end * dim}, block_columns}) {
      x.read(f, columns);
      for (Range panel : Blocks{own_units, kPanelColumns}) {
        const Block<T> to = squares.at(x.rows.begin - rows.begin, panel.begin - own_units.begin);
        const auto epilogue = [to, row_of = x.row_of](const auto& tile)
                                  FASTREC_INLINE { add_squares(tile, row_of, to); };
        gemm_with_epilogue(transposed(x.values, bf16_dot), theta_t.panel(panel.begin),
                           {columns.size(), panel.size(), fields}, {}, epilogue);
      }
    }
    write_norms(squares, squared, out, rows, own_units);
  };
  parallel_for(ceil_div(batch, task_rows) * unit_tasks, work, run_task);
}

// With G [B * M, D] = 2 * projection * (the gradient of its squared norm):
//     grad_theta^T = X @ G, split-K over the columns        grad_X^T = G @ theta
template <class T>
void direct_backward(const SquaredNormGrad& grad, const View& f, const View& theta,
                     const View& grad_f, const View& grad_theta) {
  const Index fields = f.size[1], units = theta.size[0], total_columns = f.size[0] * f.size[2];
  const bool bf16_dot = prefers_bf16_dot(f);
  const PackedTheta<T> theta_t(theta);
  const Index fields_ld = round_to_vectors<T>(fields);
  const Buffer<T> theta_memory(given(grad_f) ? units * fields_ld : 0);
  const Block<T> theta_rows{theta_memory, fields_ld};
  if (given(grad_f)) read_padded(theta, {0, units}, {0, fields}, theta_rows);
  const Index workers = worker_count(3 * direct_work(f, theta), ceil_div(total_columns, kTileRows));
  const Index affordable = max(1, total_columns / units / workers) * workers;  // no larger than f
  const Partials<T> partials(min(split_k_count(total_columns, workers), affordable),
                             given(grad_theta) ? theta_t.layout.size : 0);

  const auto run_part = [&](Range own_columns, T* partial, Workspace& workspace) {
    const Block<T> grad_squares = workspace.matrix<T>(kBlockColumns<T>, kPanelColumns);
    const Block<T> g = workspace.matrix<T>(kBlockColumns<T>, kPanelColumns);
    const Block<T> grad_x_t = workspace.matrix<T>(kBlockColumns<T>, fields_ld);
    ColumnBlock<T> x(fields, workspace);
    const auto write_g = [=, row_of = x.row_of](const auto& tile) FASTREC_INLINE {
      tile.for_each([&](Index column, Index unit, Vec<T> projection) FASTREC_INLINE {
        store(g[column] + unit,
              (projection + projection) * load(grad_squares[row_of[column]] + unit));
      });
    };
    for (Range columns : Blocks{own_columns, kBlockColumns<T>}) {
      x.read(f, columns);
      for (Range panel : Blocks{{0, units}, kPanelColumns}) {
        grad.read(x.rows, panel, grad_squares);
        gemm_with_epilogue(transposed(x.values, bf16_dot), theta_t.panel(panel.begin),
                           {columns.size(), panel.size(), fields}, {}, write_g);
        if (given(grad_theta)) {
          gemm(row_major(x.values, bf16_dot), g, {fields, panel.size(), columns.size()},
               theta_t.layout.at(partial, panel.begin), add_if(columns.begin > own_columns.begin));
        }
        if (given(grad_f)) {
          gemm(row_major(g, bf16_dot), theta_rows.at(panel.begin, 0),
               {columns.size(), fields, panel.size()}, grad_x_t, add_if(panel.begin > 0));
        }
      }
      if (given(grad_f)) x.write_grad(grad_x_t, grad_f);
    }
  };
  T* grad_theta_t = parallel_reduce(partials, total_columns, kTileRows, run_part);
  if (!given(grad_theta)) return;
  for (Range panel : Blocks{{0, units}, kPanelColumns}) {
    write_transposed<T>(theta_t.layout.at(grad_theta_t, panel.begin), grad_theta, panel,
                        {0, fields});
  }
}

}  // namespace
}  // namespace fastrec
