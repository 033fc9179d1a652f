// Functions of each lane that the vector types have no operator for.
#pragma once

#include "simd/vector.h"

namespace fastrec {
namespace {

template <class T>
FASTREC_INLINE inline Vec<T> vector_sqrt(Vec<T> vector) {
  unroll<kLanes<T>>([&](auto i) FASTREC_INLINE { vector[int(i)] = square_root(vector[int(i)]); });
  return vector;
}

// Returns a * b + c. It is rounded once wherever the instruction set has a fused multiply-add,
// whatever the compiler makes of the code around it.
template <class T>
FASTREC_INLINE inline Vec<T> multiply_add(Vec<T> a, Vec<T> b, Vec<T> c) {
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) return _mm512_fmadd_ps(a, b, c);
  if constexpr (sizeof(T) == 8) return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  if constexpr (sizeof a == 32 && sizeof(T) == 4) return _mm256_fmadd_ps(a, b, c);
  if constexpr (sizeof a == 32 && sizeof(T) == 8) return _mm256_fmadd_pd(a, b, c);
#endif
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  for (int i = 0; i < kLanes<T>; ++i) {
    c[i] = sizeof(T) == 4 ? __builtin_fmaf(a[i], b[i], c[i]) : __builtin_fma(a[i], b[i], c[i]);
  }
  return c;
#else
  return a * b + c;
#endif
}

// Sets the lanes whose magnitude is below `threshold` to zero. NaN stays.
template <class T>
FASTREC_INLINE inline Vec<T> flush_below(T threshold, Vec<T> vector) {
  using Bits = Vec<Int<T>>;
  const auto magnitude = (Vec<T>)((Bits)vector & ~(Bits)broadcast(T(-0.0)));
  return magnitude < threshold ? Vec<T>{} : vector;
}

}  // namespace
}  // namespace fastrec
