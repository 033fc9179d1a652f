// Sums across threads, without atomics. Each part of the summed axis goes into a split-K partial of
// its own, and the partials are then added in a fixed order, so the bits are repeatable.
#pragma once

#include "core/parallel.h"

namespace fastrec {
namespace {

// Returns into how many parts to split a sum of `terms`: one for each worker, and more where the
// rounding error of one running sum would grow too large.
inline Index split_k_count(Index terms, Index workers) {
  constexpr Index kMaxTermsPerPart = 8192;
  return round_up(ceil_div(terms, kMaxTermsPerPart), workers);
}

template <class T>
inline void add_into(T* to, const T* from, Index count) {
  for (Index i = 0; i < count; ++i) to[i] += from[i];
}

// `count` uninitialised partial sums of `size` values each.
template <class T>
class Partials {
 public:
  Partials(Index count, Index size)
      : count_(count),
        size_(size),
        stride_(round_up(size, kLineBytes / sizeof(T)) + kRedZoneBytes / sizeof(T)),
        values_(count * stride_) {
    if constexpr (kRedZoneBytes > 0) {
      for (Index part = 0; part < count; ++part) {
        poison((*this)[part] + size, (stride_ - size) * sizeof(T));
      }
    }
  }

  Index count() const { return count_; }
  Index size() const { return size_; }
  T* operator[](Index part) const { return values_ + part * stride_; }

  // Adds the later partials to `length` values of the first, which start at `sums`. Threads may
  // reduce different values at the same time.
  void reduce(T* sums, Index length) const {
    for (Index part = 1; part < count_; ++part) add_into(sums, sums + part * stride_, length);
  }

  // Adds the later partials to the first, and returns that.
  T* reduce() const {
    reduce(values_, size_);
    return values_;
  }

 private:
  Index count_, size_, stride_;
  Buffer<T> values_;
};

// Splits [0, count) into one range for each partial, at multiples of `multiple`. Calls
// body(range, partial, workspace) for each in parallel, and returns the sum of the partials.
template <class T, class Body>
T* parallel_reduce(const Partials<T>& partials, Index count, Index multiple, Body body) {
  parallel_for_parts(count, partials.count(), multiple,
                     [&](Index part, Range range, Workspace& workspace) {
                       body(range, partials[part], workspace);
                     });
  return partials.reduce();
}

}  // namespace
}  // namespace fastrec
