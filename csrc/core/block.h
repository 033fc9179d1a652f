// Ranges of indices, and row-major blocks of memory.
#pragma once

#include "simd/vector.h"

namespace fastrec {
namespace {

// The indices from `begin` up to, but not including, `end`.
struct Range {
  Index begin, end;

  Index size() const { return end - begin; }
  // Returns up to `count` indices from `first` on.
  Range subrange(Index first, Index count) const { return {first, min(first + count, end)}; }
};

// Cuts a range into blocks of `size` indices, of which the last may be shorter:
//     for (Range block : Blocks{rows, 64}) ...
struct Blocks {
  Range remaining;
  Index size;

  struct End {};
  FASTREC_INLINE Blocks begin() const { return *this; }
  FASTREC_INLINE End end() const { return {}; }
  FASTREC_INLINE bool operator!=(End) const { return remaining.begin < remaining.end; }
  FASTREC_INLINE void operator++() { remaining.begin += size; }
  FASTREC_INLINE Range operator*() const { return remaining.subrange(remaining.begin, size); }
};

// A row-major matrix. Its rows lie `ld` values apart, which is BLAS's leading dimension.
template <class T>
struct Block {
  T* data;
  Index ld;

  T* operator[](Index row) const { return data + row * ld; }
  // Returns the submatrix that starts at this row and column.
  Block at(Index row, Index column) const { return {data + row * ld + column, ld}; }
  operator Block<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, ld};
  }
};

// A read-only parameter. T is not deduced from it, so a Block<T> converts to it.
template <class T>
using ConstBlock = std::type_identity_t<Block<const T>>;

// Returns a leading dimension of at least `count` values that is an odd number of cache lines, so
// that walking down a column uses every cache set.
template <class T>
constexpr Index padded_ld(Index count) {
  constexpr Index line = kLineBytes / sizeof(T);
  return (ceil_div(count, line) | 1) * line;
}

}  // namespace
}  // namespace fastrec
