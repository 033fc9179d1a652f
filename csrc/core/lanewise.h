// The loop of the lanewise routes, in which each vector lane holds one row of the batch. Rows that
// are too short to fill a vector then waste no lanes, at the cost of two transposes.
#pragma once

#include "core/transpose.h"

namespace fastrec {
namespace {

// One vector's worth of rows, transposed: each array has one vector for each column of its tensor.
template <class T>
struct LanewiseRows {
  const T* input;
  const T* grad_out;
  T* output;
  T* scratch;
};

struct LanewiseCost {
  double row_work = 0;     // multiply-adds for one row, besides the transposes
  Index scratch_size = 0;  // values that the body needs in `scratch`
};

// Calls body(rows) in parallel for each vector's worth of rows, and writes what it leaves in
// `rows.output`. In a forward pass, `grad_out` is None.
template <class T, class Body>
void parallel_for_lanewise(const View& input, const View& grad_out, const View& output,
                           LanewiseCost cost, Body body) {
  constexpr Index lanes = kLanes<T>;
  constexpr Index kTaskValues = 16384;  // enough that scheduling a task costs little
  const Index batch = input.size[0], size = row_size(input) + row_size(grad_out) + row_size(output);
  const double work = batch * (cost.row_work + 2 * kMoveCost * size);
  const BlockLimits limits{kTaskValues / max(size, 1), lanes};
  parallel_for_rows(batch, work, limits, [&](Range task_rows, Workspace& workspace) {
    const Block<T> x = workspace.matrix<T>(row_size(input), lanes);
    const Block<T> grad = workspace.matrix<T>(row_size(grad_out), lanes);
    const Block<T> y = workspace.matrix<T>(row_size(output), lanes);
    T* scratch = workspace.array<T>(cost.scratch_size);
    for (Range rows : Blocks{task_rows, lanes}) {
      read_transposed(input, rows, all_columns(input), x);
      if (given(grad_out)) read_transposed(grad_out, rows, all_columns(grad_out), grad);
      body(LanewiseRows<T>{x.data, grad.data, y.data, scratch});
      write_transposed<T>(y, output, rows, all_columns(output));
    }
  });
}

}  // namespace
}  // namespace fastrec
