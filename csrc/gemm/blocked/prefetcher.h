// Fetches the blocks that a GEMM needs next into L2, a few cache lines at a time. A core has only
// about ten misses in flight, so a burst of prefetches would stall the multiply-adds.
#pragma once

#include "core/view.h"
#include "simd/prefetch.h"

namespace fastrec {
namespace {

class BlockPrefetcher {
 public:
  // Queues view[rows, columns], unless the view is None or its columns are not adjacent.
  void add(const View& view, Range rows, Range columns) {
    if (!given(view) || view.stride[1] != 1 || rows.size() <= 0 || columns.size() <= 0) return;
    const Index stride = view.stride[0] * view.item_bytes, bytes = columns.size() * view.item_bytes;
    const Index start = reinterpret_cast<std::intptr_t>(view.data) + rows.begin * stride +
                        columns.begin * view.item_bytes;
    regions_[count_++] = bytes == stride ? Region{start, bytes * rows.size(), 0, 1}
                                         : Region{start, bytes, stride, rows.size()};
  }

  // Returns false if there was nothing left to fetch.
  FASTREC_INLINE bool step() {
    constexpr int kLines = 4;
    if (next_ >= row_end_) {
      if (current_ == count_) return false;
      Region& region = regions_[current_];
      next_ = region.start & -kLineBytes;
      row_end_ = region.start + region.row_bytes;
      region.start += region.stride;
      current_ += --region.rows == 0;
    }
    unroll<kLines>([&](auto line) FASTREC_INLINE {
      prefetch_to_l2(reinterpret_cast<const void*>(next_ + line * kLineBytes));
    });
    next_ += kLines * kLineBytes;
    return true;
  }

 private:
  // The rows of a block that are still to be fetched. `start` is the first one's address.
  struct Region {
    Index start, row_bytes, stride, rows;
  };

  Region regions_[4];  // for the two operands, the output and the residual
  Index count_ = 0, current_ = 0;
  Index next_ = 0, row_end_ = 0;
};

}  // namespace
}  // namespace fastrec
