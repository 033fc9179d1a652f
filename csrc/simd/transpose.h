// The transpose of a square matrix in registers.
#pragma once

#include "simd/vector.h"

namespace fastrec {
namespace {

// A shuffle that interleaves the lower or upper halves of each 16-byte group of two vectors.
template <class T, int upper>
struct Zip {
  constexpr int operator()(int i) const {
    constexpr int group = 16 / sizeof(T);
    return i / group * group + upper * group / 2 + i % group / 2 + i % 2 * kLanes<T>;
  }
};

// A shuffle that takes the even or odd groups of `step` lanes from two vectors in turn.
template <class T, int step, int odd>
struct Exchange {
  constexpr int operator()(int i) const {
    return (i & step ? kLanes<T> + i - step : i) + odd * step;
  }
};

// Transposes a square of vectors: first inside each 16-byte group, where x86 shuffles are cheap,
// and then by exchanging groups.
template <class T>
FASTREC_INLINE inline void transpose_square(Vec<T> (&rows)[kLanes<T>]) {
  constexpr int lanes = kLanes<T>, group = 16 / sizeof(T);
  unroll<group / 2>([&](auto) FASTREC_INLINE {
    Vec<T> zipped[lanes];
    unroll<lanes>([&](auto r) FASTREC_INLINE {
      const int first = r / group * group + r % group / 2;
      zipped[r] = shuffle(rows[first], rows[first + group / 2], Zip<T, r % 2>{});
    });
    unroll<lanes>([&](auto r) FASTREC_INLINE { rows[r] = zipped[r]; });
  });
  constexpr int kExchangeRounds = kVectorBytes / 32;  // log2 of the number of groups
  unroll<kExchangeRounds * lanes>([&](auto i) FASTREC_INLINE {
    constexpr int step = 16 / sizeof(T) << i / kLanes<T>, r = i % kLanes<T>;
    if constexpr (!(r & step)) {
      const Vec<T> a = rows[r], b = rows[r + step];
      rows[r] = shuffle(a, b, Exchange<T, step, 0>{});
      rows[r + step] = shuffle(a, b, Exchange<T, step, 1>{});
    }
  });
}

}  // namespace
}  // namespace fastrec
