// Numbers the distinct ids among many, in the order that they first come.
#pragma once

#include "parallel.h"

namespace fastrec {
namespace {

// An open hash table, so that its cost follows the ids that are seen and not their range.
class Distinct {
 public:
  // There is room for `most` distinct ids, each of them below `limit`.
  Distinct(Index most, Index limit)
      : bits_(64 - __builtin_clzll(max(2, min(2 * most, limit)) - 1)),
        direct_(limit <= Index{1} << bits_),
        table_(Index{1} << bits_),
        ids_(min(most, limit)) {
    if (min(most, limit) >> 31) refuse("a batch", "has 2^31 distinct ids or more");
    reset();
  }

  void reset() {
    clear<std::int32_t>(table_, Index{1} << bits_);
    count_ = 0;
  }

  FASTREC_INLINE std::int32_t number(Index id) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    Index at = direct_ ? id : id * kGoldenRatio >> (64 - bits_);
    while (table_[at] && !direct_ && ids_[table_[at] - 1] != id) {
      at = (at + 1) & ((Index{1} << bits_) - 1);
    }
    if (!table_[at]) {
      ids_[count_] = id;
      table_[at] = static_cast<std::int32_t>(++count_);
    }
    return table_[at] - 1;
  }

  Index count() const { return count_; }
  Index id(Index number) const { return ids_[number]; }

 private:
  int bits_;
  bool direct_;
  Buffer<std::int32_t> table_;  // numbers plus 1; 0 is empty
  Buffer<Index> ids_;
  Index count_ = 0;
};

inline Index read_id(const View& view, Index row, Index column = 0) {
  const Index at = row * view.stride[0] + column * view.stride[1];
  if (view.dtype == DType::i64) return reinterpret_cast<const std::int64_t*>(view.data)[at];
  return reinterpret_cast<const std::int32_t*>(view.data)[at];
}

}  // namespace
}  // namespace fastrec
