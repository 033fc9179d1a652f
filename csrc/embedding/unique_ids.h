// A map from ids to consecutive indices, in the order that the ids first occur.
#pragma once

#include "core/workspace.h"
#include "simd/copy.h"

namespace fastrec {
namespace {

// An open-addressing hash map, so that its cost follows the number of ids and not their range. If
// the range is small, each id is its own slot.
class UniqueIdMap {
 public:
  // Holds up to `capacity` distinct ids, each of which is below `id_limit`.
  UniqueIdMap(Index capacity, Index id_limit)
      : slot_bits_(64 - __builtin_clzll(max(2, min(2 * capacity, id_limit)) - 1)),
        identity_hash_(id_limit <= Index{1} << slot_bits_),
        slots_(Index{1} << slot_bits_),
        ids_(min(capacity, id_limit)) {
    if (min(capacity, id_limit) >> 31) throw_invalid("a batch", "has 2^31 distinct ids or more");
    clear();
  }

  void clear() {
    fill_zero<std::int32_t>(slots_, Index{1} << slot_bits_);
    size_ = 0;
  }

  // Returns the id's index, and gives it the next one if it is new.
  FASTREC_INLINE std::int32_t insert(Index id) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;  // for Fibonacci hashing
    Index slot = identity_hash_ ? id : id * kGoldenRatio >> (64 - slot_bits_);
    while (slots_[slot] && !identity_hash_ && ids_[slots_[slot] - 1] != id) {
      slot = (slot + 1) & ((Index{1} << slot_bits_) - 1);
    }
    if (!slots_[slot]) {
      ids_[size_] = id;
      slots_[slot] = static_cast<std::int32_t>(++size_);
    }
    return slots_[slot] - 1;
  }

  Index size() const { return size_; }
  Index id(Index index) const { return ids_[index]; }

 private:
  int slot_bits_;
  bool identity_hash_;
  Buffer<std::int32_t> slots_;  // an index plus 1, or 0 if the slot is empty
  Buffer<Index> ids_;
  Index size_ = 0;
};

}  // namespace
}  // namespace fastrec
