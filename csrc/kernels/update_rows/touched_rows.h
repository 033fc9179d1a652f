// A step on the rows that have a gradient. A block of them is gathered, updated, and scattered back
// while it is still in L1.
#pragma once

#include "kernels/update_rows/row_blocks.h"
#include "simd/subnormals.h"

namespace fastrec {
namespace {

inline Index touched_block_rows(Index dim) {
  constexpr Index kBlockValues = 512;  // a block of every tensor stays in L1
  constexpr Index kMaxBlockRows = 32;  // about as many cache misses as a core can have in flight
  return max(1, min(kMaxBlockRows, kBlockValues / dim));
}

// Updates lists of distinct rows on one thread.
template <class T>
class RowUpdater {
 public:
  RowUpdater(const Tensors& tensors, const UpdateRule<T>& rule, Workspace& workspace)
      : rule_(rule),
        dim_(tensors[kWeight].size[1]),
        block_rows_(touched_block_rows(dim_)),
        scratch_(tensors, block_rows_ * dim_, workspace) {}

  // Updates the table row rows[k] by grad[k], for each k in `places`.
  void update(const Index* rows, const View& grad, Range places) const {
    const FlushSubnormals mode(rule_.min_weight > 0);
    with_widest_vector<kLanes<T>>(dim_, [&](auto lanes) {
      for (Range block : Blocks{places, block_rows_}) {
        const Index* table_rows = rows + block.begin;
        const Range upcoming =
            Range{0, places.end - block.begin}.subrange(block_rows_, block_rows_);
        scratch_.template gather<lanes>(table_rows, {0, block.size()}, upcoming);
        read(grad, block, {0, dim_}, Block<T>{scratch_.grad, dim_});
        apply_rule(rule_, scratch_.grad, scratch_.blocks, block.size() * dim_);
        scratch_.template scatter<lanes>(table_rows, block.size());
      }
    });
  }

 private:
  const UpdateRule<T>& rule_;
  const Index dim_, block_rows_;
  const RowBlocks<T> scratch_;
};

template <class T>
void update_touched_rows(const Index* rows, const View& grad, const Tensors& tensors,
                         const UpdateRule<T>& rule) {
  constexpr Index kTaskBlocks = 32;  // enough to pay for a task's first block, which must wait
  const Index count = grad.size[0], dim = grad.size[1], block_rows = touched_block_rows(dim);
  const double work = count * count_given(tensors) * (kLookupCost + 2 * kMoveCost * dim);
  parallel_for_rows(count, work, {.limit = kTaskBlocks * block_rows, .multiple = block_rows},
                    [&](Range places, Workspace& workspace) {
                      RowUpdater<T>(tensors, rule, workspace).update(rows, grad, places);
                    });
}

}  // namespace
}  // namespace fastrec
