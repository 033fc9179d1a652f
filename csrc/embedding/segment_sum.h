// Sums over the entries of a segment, which give the gradient of one row of a table.
#pragma once

#include "embedding/segments.h"

namespace fastrec {
namespace {

constexpr Index kEntriesAhead = 16;  // the prefetch distance, in entries or segments

// Calls add(k, sum) for each entry of a segment, and returns the total. A long segment, as when one
// id fills the batch, is summed in blocks to limit the rounding error.
template <class Sum, class Add>
FASTREC_INLINE inline Sum segment_sum(Range entries, Add add) {
  constexpr Index kBlockEntries = 128;
  const auto sum_block = [&](Index first) FASTREC_INLINE {
    Sum sum{};
    for (Index k = first, end = min(first + kBlockEntries, entries.end); k < end; ++k) add(k, sum);
    return sum;
  };
  Sum total = sum_block(entries.begin);
  for (Index first = entries.begin + kBlockEntries; __builtin_expect(first < entries.end, 0);
       first += kBlockEntries) {
    total += sum_block(first);
  }
  return total;
}

// The scale of every entry, [B, E]. If all are 1, a single row of ones stands for every row.
template <class T>
class Scales {
 public:
  explicit Scales(const Fields& fields)
      : ld_(fields.scaled() ? fields.columns : 0),
        values_(max(fields.batch * ld_, fields.columns)) {
    for (Index e = 0; e < fields.columns; ++e) values_[e] = 1;
    if (!fields.scaled()) return;
    constexpr Index kTaskRows = 64;  // enough that scheduling a task costs little
    const double work = kLookupCost * fields.batch * ld_;
    parallel_for_blocks(fields.batch, work, kTaskRows, [&](Range rows, Workspace& workspace) {
      fields.resolve(rows, workspace.array<Index>(rows.size() * ld_), values_ + rows.begin * ld_);
    });
  }

  const T* operator[](Index b) const { return values_ + b * ld_; }

  // Calls body(scale_of), where scale_of(k) is the scale of a sorted entry. If all are 1, that is a
  // constant, which the compiler removes.
  template <class Body>
  FASTREC_INLINE void with_scales(const Segments& segments, Body body) const {
    if (ld_ == 0) return body([](Index) FASTREC_INLINE { return T{1}; });
    body([&segments, scales = Block<const T>{values_, ld_}](Index k)
             FASTREC_INLINE { return scales[segments.batch_row(k)][segments.column(k)]; });
  }

 private:
  Index ld_;
  Buffer<T> values_;
};

}  // namespace
}  // namespace fastrec
