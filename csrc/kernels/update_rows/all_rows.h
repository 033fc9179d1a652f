// A step on every row of a table, in one pass over the weight and the states. The gradient is made
// dense one block at a time, in L1. Contiguous tensors of the compute type are updated in place.
#pragma once

#include "kernels/update_rows/row_blocks.h"
#include "simd/subnormals.h"

namespace fastrec {
namespace {

// Returns the number of the ascending `rows` that are below `row`.
inline Index count_below(const Index* rows, Index count, Index row) {
  Index below = 0;
  for (Index step = Index{1} << 62; step > 0; step /= 2) {
    if (step <= count - below && rows[below + step - 1] < row) below += step;
  }
  return below;
}

inline bool is_contiguous(const View& table) {
  return column_stride(table) == 1 && table.stride[0] == table.size[1];
}

// Applies the rule to consecutive rows, whose dense gradient is in `scratch.grad`.
template <class T>
void update_block(Range rows, const Tensors& tensors, const RowBlocks<T>& scratch,
                  const UpdateRule<T>& rule) {
  const Index dim = tensors[kWeight].size[1], values = rows.size() * dim;
  T* blocks[kTensors];
  for (int t = 0; t < kTensors; ++t) {
    const View& tensor = tensors[t];
    const bool in_place =
        tensor.dtype == kDType<T> && is_contiguous(tensor) && values % kLanes<T> == 0;
    blocks[t] = in_place ? data<T>(tensor) + rows.begin * dim : scratch.blocks[t];
    if (given(tensor) && !in_place) read(tensor, rows, {0, dim}, Block<T>{blocks[t], dim});
  }
  apply_rule<true>(rule, scratch.grad, blocks, values);
  for (int t = 0; t < kTensors; ++t) {
    if (!given(tensors[t]) || blocks[t] != scratch.blocks[t]) continue;
    if (is_contiguous(tensors[t])) {
      write_values(blocks[t], values, tensors[t], rows.begin * dim);
      continue;
    }
    const Table<T> table(tensors[t]);
    for (Index r = 0; r < rows.size(); ++r) table.write(blocks[t] + r * dim, rows.begin + r);
  }
}

template <class T>
void update_all_rows(const Index* rows, const View& grad, const Tensors& tensors,
                     const UpdateRule<T>& rule) {
  constexpr Index kBlockValues = 1024;  // the gradient's block stays in L1
  constexpr Index kTaskBlocks = 256;    // about 1 MB of each tensor, for the hardware prefetcher
  const Index count = grad.size[0], dim = grad.size[1], table_rows = tensors[kWeight].size[0];
  const Index rows_in_whole_vectors = kLanes<T> / min(kLanes<T>, dim & -dim);
  const Index block_rows =
      min(table_rows, round_up(max(1, kBlockValues / dim), rows_in_whole_vectors));
  const double work = 2 * kMoveCost * count_given(tensors) * table_rows * dim;
  const auto run_task = [&](Range task_rows, Workspace& workspace) {
    const FlushSubnormals mode;
    const RowBlocks<T> scratch(tensors, block_rows * dim, workspace);
    const Table<T> grad_rows(grad);
    Index next = count_below(rows, count, task_rows.begin);
    for (Range block : Blocks{task_rows, block_rows}) {
      const Index first = next;
      for (; next < count && rows[next] < block.end; ++next) {
        grad_rows.read(next, scratch.grad + (rows[next] - block.begin) * dim);
      }
      update_block(block, tensors, scratch, rule);
      if (next > first) fill_zero(scratch.grad, block.size() * dim);
    }
  };
  parallel_for_rows(table_rows, work, {.limit = kTaskBlocks * block_rows, .multiple = block_rows},
                    run_task);
}

}  // namespace
}  // namespace fastrec
