// Copying and zeroing contiguous values.
#pragma once

#include "simd/vector.h"

namespace fastrec {
namespace {

template <class T>
FASTREC_INLINE inline void copy(const T* from, Index count, T* to) {
  constexpr int lanes = kLanes<T>;
  if (count < 2 * lanes) return copy_short<lanes>(from, count, to);
  for (Index i = 0; i + lanes < count; i += lanes) store(to + i, load(from + i));
  store(to + count - lanes, load(from + count - lanes));
}

// Copies at least `lanes` values, with no branch on their number. Two vectors may overlap.
template <int lanes, class T>
FASTREC_INLINE inline void copy_vectors(const T* from, Index count, T* to) {
  for (Index m = count - lanes; m > 0; m -= lanes) store(to + m, load<T, lanes>(from + m));
  store(to, load<T, lanes>(from));
}

// Copies with non-temporal stores, which write whole cache lines without reading them first. This
// suits memory that is too large to stay in cache. Call `store_fence` before another thread reads.
template <class T>
inline void copy_non_temporal(const T* from, Index count, T* to) {
#ifdef __AVX2__
  constexpr Index line = kLineBytes / sizeof(T), half = line / 2;
  Index i = min(count, -reinterpret_cast<std::uintptr_t>(to) % kLineBytes / sizeof(T));
  copy(from, i, to);
  for (; i + line <= count; i += line) {
    _mm256_stream_ps(reinterpret_cast<float*>(to + i), (__m256)load<T, half>(from + i));
    _mm256_stream_ps(reinterpret_cast<float*>(to + i + half),
                     (__m256)load<T, half>(from + i + half));
  }
  copy(from + i, count - i, to + i);
#else
  copy(from, count, to);
#endif
}

inline void store_fence() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

template <class T>
inline void fill_zero(T* to, Index count) {
  if (count > 0) std::memset(to, 0, count * sizeof(T));
}

}  // namespace
}  // namespace fastrec
