// Numbering the pairs of `side` things.
#pragma once

#include "simd.h"

namespace fastrec {
namespace {

constexpr Index distinct_pairs(Index side) { return side * (side - 1) / 2; }
constexpr Index pair_count(Index side) { return side * (side + 1) / 2; }

// The diagonal comes first, and then the pairs i < j by rows.
constexpr Index pair_index(Index side, Index i, Index j) {
  return i == j ? i : side + i * (2 * side - i - 1) / 2 + j - i - 1;
}

// Calls body(pair, i, j) for the pairs i < j.
template <class Body>
FASTREC_INLINE inline void for_distinct_pairs(Index side, Body body) {
  for (Index i = 0, pair = side; i < side; ++i) {
    for (Index j = i + 1; j < side; ++j) body(pair++, i, j);
  }
}

// Calls body(j, pair) for every j but i, where `pair` counts among the distinct pairs alone.
template <class Body>
FASTREC_INLINE inline void for_partners(Index side, Index i, Body body) {
  Index pair = i - 1;
  for (Index j = 0; j < i; pair += side - 2 - j++) body(j, pair);
  for (Index j = i + 1; j < side; ++j) body(j, ++pair);
}

}  // namespace
}  // namespace fastrec
