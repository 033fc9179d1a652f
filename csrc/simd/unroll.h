// Index arithmetic, and helpers that turn loop counts into compile-time constants.
//
// This header and all that build on it keep their code in an unnamed namespace and instantiate no
// standard containers. Otherwise the linker may keep only the AVX-512 copy of a shared function.
#pragma once

#include <type_traits>
#include <utility>

#include "runtime/view.h"

// Marks what must be inlined for vectors to stay in registers. The sanitized build defines it
// empty.
#ifndef FASTREC_INLINE
#define FASTREC_INLINE __attribute__((always_inline))
#endif

// Marks a hot loop that must not share its registers with the variables of its caller.
#define FASTREC_NOINLINE __attribute__((noinline))

namespace fastrec {
namespace {

constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a < b ? b : a; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Calls body(0) ... body(count - 1) with constants, which keeps arrays of vectors in registers.
template <int count, class Body>
FASTREC_INLINE inline void unroll(Body&& body) {
  [&]<int... i>(std::integer_sequence<int, i...>) FASTREC_INLINE {
    (body(std::integral_constant<int, i>{}), ...);
  }(std::make_integer_sequence<int, count>{});
}

// Calls body with min(value, limit) as a constant. The value must be at least 1.
template <int limit, class Body>
FASTREC_INLINE inline void with_constant(Index value, Body&& body) {
  if constexpr (limit > 1) {
    if (value < limit) return with_constant<limit - 1>(value, body);
  }
  body(std::integral_constant<int, limit>{});
}

// Calls body(lanes) with a constant: the widest power of two, up to `limit`, that fits in `count`.
// A row of that many values can be covered without masks, if its last vector overlaps another.
template <int limit, class Body>
void with_widest_vector(Index count, Body body) {
  if constexpr (limit > 1) {
    if (count < limit) return with_widest_vector<limit / 2>(count, body);
  }
  body(std::integral_constant<int, limit>{});
}

}  // namespace
}  // namespace fastrec
