// A step on the rows that have a gradient. A block of them is gathered, updated, and scattered back
// while it is still in L1.
#pragma once

#include "kernels/update_rows/row_blocks.h"
#include "simd/subnormals.h"

namespace fastrec {
namespace {

template <class T>
void update_touched_rows(const Index* rows, const View& grad, const Tensors& tensors,
                         const UpdateRule<T>& rule) {
  constexpr Index kBlockValues = 512;  // a block of every tensor stays in L1
  constexpr Index kMaxBlockRows = 32;  // about as many cache misses as a core can have in flight
  constexpr Index kTaskBlocks = 32;    // enough to pay for a task's first block, which must wait
  const Index count = grad.size[0], dim = grad.size[1];
  const Index block_rows = max(1, min(kMaxBlockRows, kBlockValues / dim));
  const double work = count * count_given(tensors) * (kLookupCost + 2 * kMoveCost * dim);
  const auto run_task = [&](Range task_rows, Workspace& workspace) {
    const FlushSubnormals mode(rule.min_weight > 0);
    const RowBlocks<T> scratch(tensors, block_rows * dim, workspace);
    with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
      for (Range block : Blocks{task_rows, block_rows}) {
        const Index* table_rows = rows + block.begin;
        const Range upcoming =
            Range{0, task_rows.end - block.begin}.subrange(block_rows, block_rows);
        scratch.template gather<lanes>(table_rows, {0, block.size()}, upcoming);
        read(grad, block, {0, dim}, Block<T>{scratch.grad, dim});
        apply_rule(rule, scratch.grad, scratch.blocks, block.size() * dim);
        scratch.template scatter<lanes>(table_rows, block.size());
      }
    });
  };
  parallel_for_rows(count, work, {.limit = kTaskBlocks * block_rows, .multiple = block_rows},
                    run_task);
}

}  // namespace
}  // namespace fastrec
