// The packed upper triangle of an n x n symmetric matrix: first the diagonal, and then the pairs
// i < j in row-major order. A strict triangle has only the pairs i < j.
#pragma once

#include "simd/unroll.h"

namespace fastrec {
namespace {

constexpr Index triangle_size(Index n) { return n * (n + 1) / 2; }
constexpr Index strict_triangle_size(Index n) { return n * (n - 1) / 2; }

constexpr Index triangle_index(Index n, Index i, Index j) {
  return i == j ? i : n + i * (2 * n - i - 1) / 2 + j - i - 1;
}

// Calls body(triangle_index(n, i, j), i, j) for the pairs i < j.
template <class Body>
FASTREC_INLINE inline void for_off_diagonal(Index n, Body body) {
  for (Index i = 0, pair = n; i < n; ++i) {
    for (Index j = i + 1; j < n; ++j) body(pair++, i, j);
  }
}

// Calls body(j, pair) for every j but i, with the index of {i, j} in the strict triangle.
template <class Body>
FASTREC_INLINE inline void for_partners(Index n, Index i, Body body) {
  Index pair = i - 1;
  for (Index j = 0; j < i; ++j) {
    body(j, pair);
    pair += n - 2 - j;
  }
  for (Index j = i + 1; j < n; ++j) body(j, ++pair);
}

}  // namespace
}  // namespace fastrec
