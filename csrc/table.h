// The rows of a table that is far larger than the cache, in any dtype and strides.
#pragma once

#include "strips.h"

namespace fastrec {
namespace {

// A look-up costs about as long as this many multiply-adds, whatever the length of its row.
constexpr double kLookupCost = 16 * kMoveCost;

// Starts fetching `bytes` bytes, which need not be valid memory.
FASTREC_INLINE inline void prefetch_bytes(const void* from, Index bytes) {
  const char* start = static_cast<const char*>(from);
  __builtin_prefetch(start);
  for (Index at = bytes - 1; at > 0; at -= kLineBytes) __builtin_prefetch(start + at);
}

// A run of at least `lanes` values, whose last vector overlaps the one before.
template <int lanes, class T>
FASTREC_INLINE inline void copy_vectors(const T* from, Index count, T* to) {
  for (Index m = count - lanes; m > 0; m -= lanes) store(to + m, load<T, lanes>(from + m));
  store(to, load<T, lanes>(from));
}

// Small, so that a loop can hold a copy of it in registers.
template <class T>
class Table {
 public:
  explicit Table(const View& view)
      : dim(view.size[1]),
        direct(view.dtype == kDType<T> && (view.stride[1] == 1 || dim == 1)),
        view_(&view),
        start_(reinterpret_cast<std::uintptr_t>(view.data)),
        pitch_(view.stride[0] * view.item_bytes),
        reach_(reach(view.stride[1] == 1 ? dim * view.item_bytes : 1)) {}

  const Index dim;
  const bool direct;  // whether rows can be used where they lie

  FASTREC_INLINE T* operator[](Index row) const {
    return reinterpret_cast<T*>(start_ + row * pitch_);
  }

  FASTREC_INLINE void prefetch(Index row) const { prefetch_bytes((*this)[row], reach_); }

  void read(Index row, T* to) const {
    read_run(*view_, row * view_->stride[0], dim == 1 ? 1 : view_->stride[1], dim, to);
  }

  T first(Index row) const {
    T value = 0;
    read_run(*view_, row * view_->stride[0], 1, 1, &value);
    return value;
  }

  void write(const T* from, Index row) const {
    const Index start = row * view_->stride[0], step = view_->stride[1];
    if (step == 1) return write_run(from, dim, *view_, start);
    for (Index m = 0; m < dim; ++m) write_run(from + m, 1, *view_, start + m * step);
  }

  FASTREC_INLINE const T* borrow(Index row, T* scratch) const {
    return direct ? (*this)[row] : (read(row, scratch), scratch);
  }

 private:
  // How much of a row to prefetch. Where rows are aligned, the start of its last line will do.
  Index reach(Index bytes) const {
    const Index shared = start_ | pitch_ | kLineBytes, alignment = shared & -shared;
    return ((max(bytes, 1) - 1) & -alignment) + 1;
  }

  const View* view_;
  const std::uintptr_t start_;
  const Index pitch_, reach_;
};

}  // namespace
}  // namespace fastrec
