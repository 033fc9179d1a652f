// Row access to an embedding table, which may have any dtype and strides, and is usually far larger
// than the cache.
#pragma once

#include "core/io.h"

namespace fastrec {
namespace {

// A look-up takes about as long as this many multiply-adds, whatever the length of its row.
constexpr double kLookupCost = 16 * kMoveCost;
// How far ahead rows are prefetched: more cache misses than a core can have in flight.
constexpr Index kLinesAhead = 32;

// It is small, so that a loop can hold a copy of it in registers.
template <class T>
class Table {
 public:
  explicit Table(const View& view)
      : dim(view.size[1]),
        in_place(view.dtype == kDType<T> && (view.stride[1] == 1 || dim == 1)),
        view_(&view),
        start_(reinterpret_cast<std::uintptr_t>(view.data)),
        row_bytes_(view.stride[0] * view.item_bytes),
        prefetch_bytes_(bytes_to_prefetch(view.stride[1] == 1 ? dim * view.item_bytes : 1)) {}

  const Index dim;
  const bool in_place;  // whether the rows are contiguous arrays of T, and so need no copy

  // Returns the address of a row. It can be read as T only if `in_place`.
  FASTREC_INLINE T* operator[](Index row) const {
    return reinterpret_cast<T*>(start_ + row * row_bytes_);
  }

  FASTREC_INLINE void prefetch_row(Index row) const {
    prefetch_bytes((*this)[row], prefetch_bytes_);
  }

  void read(Index row, T* to) const {
    read_values(*view_, row * view_->stride[0], dim == 1 ? 1 : view_->stride[1], dim, to);
  }

  T first_value(Index row) const {
    T value = 0;
    read_values(*view_, row * view_->stride[0], 1, 1, &value);
    return value;
  }

  void write(const T* from, Index row) const {
    const Index start = row * view_->stride[0], stride = view_->stride[1];
    if (stride == 1) return write_values(from, dim, *view_, start);
    for (Index m = 0; m < dim; ++m) write_values(from + m, 1, *view_, start + m * stride);
  }

  // Returns a row: in place, or else copied to `scratch`.
  FASTREC_INLINE const T* input_row(Index row, T* scratch) const {
    if (in_place) return (*this)[row];
    read(row, scratch);
    return scratch;
  }

 private:
  // Where rows are aligned, touching the start of the last aligned piece fetches the whole row.
  Index bytes_to_prefetch(Index bytes) const {
    const Index address_bits = start_ | row_bytes_ | kLineBytes;
    const Index alignment = address_bits & -address_bits;
    return ((max(bytes, 1) - 1) & -alignment) + 1;
  }

  const View* view_;
  const std::uintptr_t start_;
  const Index row_bytes_, prefetch_bytes_;
};

// Calls fill(to) with the place to compute row `row` of a contiguous output, and writes it.
template <class T, class Fill>
FASTREC_INLINE inline void write_row(const View& output, Index row, T* scratch, Fill fill) {
  const Index size = row_size(output);
  const bool in_place = output.dtype == kDType<T>;
  fill(in_place ? data<T>(output) + row * size : scratch);
  if (!in_place) write_values(scratch, size, output, row * size);
}

// Two vectors of an embedding, which are processed together to use up a cache line.
template <class T, int lanes>
struct VectorPair {
  Vec<T, lanes> first, second;

  // Where the vectors from `m` on lie. At the end of a row they move back, and overlap others.
  struct Offsets {
    Offsets(Index m, Index dim) : first(min(m, dim - lanes)), second(min(m + lanes, dim - lanes)) {}
    Index first, second;
  };

  FASTREC_INLINE static VectorPair load_from(const T* row, Offsets at) {
    return {load<T, lanes>(row + at.first), load<T, lanes>(row + at.second)};
  }
  FASTREC_INLINE void store_to(T* row, Offsets at) const {
    store(row + at.first, first);
    store(row + at.second, second);
  }
  FASTREC_INLINE void operator+=(VectorPair other) {
    first += other.first;
    second += other.second;
  }
  FASTREC_INLINE friend VectorPair operator*(T scale, VectorPair pair) {
    return {scale * pair.first, scale * pair.second};
  }
};

}  // namespace
}  // namespace fastrec
