// SIMD vectors for the instruction set named by FASTREC_ISA, built on GCC and Clang vector types.
#pragma once

#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels.h"
#include "runtime/memory.h"
#include "simd/unroll.h"

namespace fastrec {
namespace {

constexpr Isa kIsa = Isa::FASTREC_ISA;
constexpr int kVectorBytes = kIsa == Isa::avx512 ? 64 : kIsa == Isa::avx2 ? 32 : 16;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(lanes * sizeof(T))));
};
template <class T, int lanes = kLanes<T>>
using Vec = typename VectorOf<T, lanes>::type;

using Floats = Vec<float>;
using Words = Vec<std::uint32_t>;

// The signed integer as wide as T. Comparing two vectors of T gives a vector of these.
template <class T>
using Int = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

template <class T>
constexpr Index round_to_vectors(Index count) {
  return round_up(count, kLanes<T>);
}

template <class T, int lanes = kLanes<T>>
FASTREC_INLINE inline Vec<T, lanes> load(const T* from) {
  Vec<T, lanes> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T, class V>
FASTREC_INLINE inline void store(T* to, V vector) {
  // Unlike memcpy, this tells the compiler that only values of type T can change.
  typedef T Unaligned __attribute__((vector_size(sizeof(V)), aligned(alignof(T))));
  *reinterpret_cast<Unaligned*>(to) = vector;
}

// Subtracting zero keeps the sign of -0, which adding it would not.
template <class T, int lanes = kLanes<T>>
FASTREC_INLINE inline Vec<T, lanes> broadcast(T value) {
  return value - Vec<T, lanes>{};
}

// Returns {0, 1, 2, ...}.
template <class T, int lanes = kLanes<T>>
FASTREC_INLINE inline Vec<Int<T>, lanes> lane_indices() {
  return []<int... i>(std::integer_sequence<int, i...>) {
    return Vec<Int<T>, lanes>{i...};
  }(std::make_integer_sequence<int, lanes>{});
}

// Returns a mask of the first `count` lanes.
template <class T>
FASTREC_INLINE inline Vec<Int<T>> first_lanes(Index count) {
  return lane_indices<T>() < static_cast<Int<T>>(count);
}

// Returns a mask of all lanes but the first `count`.
template <class T, int lanes>
FASTREC_INLINE inline Vec<Int<T>, lanes> lanes_from(Index count) {
  return lane_indices<T, lanes>() >= static_cast<Int<T>>(count);
}

// Copies fewer than 2 * piece values as two overlapping pieces. Masked stores are slow on AMD.
template <int piece, class T>
FASTREC_INLINE inline void copy_short(const T* from, Index count, T* to) {
  if (count >= piece) {
    std::memcpy(to, from, piece * sizeof(T));
    std::memcpy(to + count - piece, from + count - piece, piece * sizeof(T));
  } else if constexpr (piece > 1) {
    copy_short<piece / 2>(from, count, to);
  }
}

// Loads the first `count` values, or a whole vector if there are more. Other lanes are zero.
template <class T>
FASTREC_INLINE inline Vec<T> load_partial(const T* from, Index count) {
  if (count >= kLanes<T>) return load(from);
#ifdef __AVX512F__
  return (Vec<T>)_mm512_maskz_loadu_ps((1u << (count * sizeof(T) / 4)) - 1, from);
#else
#ifdef __AVX2__
  if constexpr (kVectorBytes == 32) {
    const auto mask = first_lanes<T>(count);
    return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from), (__m256i)mask);
  }
#endif
  T values[kLanes<T>] = {};
  copy_short<kLanes<T> / 2>(from, count, values);
  return load(values);
#endif
}

// Stores the first `count` lanes, or the whole vector if `count` is larger.
template <class T>
FASTREC_INLINE inline void store_partial(T* to, Vec<T> vector, Index count) {
  if (count >= kLanes<T>) return store(to, vector);
  T values[kLanes<T>];
  store(values, vector);
  copy_short<kLanes<T> / 2>(values, count, to);
}

// Calls body(i, valid) for each vector of `count` values, with the number of its lanes that are in
// range. That number is a constant for every vector but the tail.
template <class T, class Body>
FASTREC_INLINE inline void for_vectors(Index count, Body body) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, kLanes<T>);
  if (i < count) body(i, count - i);
}

// Returns the vector whose lane i is lane Pick{}(i) of the concatenation of a and b.
template <class V, class Pick>
FASTREC_INLINE inline V shuffle(V a, V b, Pick) {
  return [&]<int... i>(std::integer_sequence<int, i...>) FASTREC_INLINE {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick{}(i)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Pick{}(i)...});
#endif
  }(std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

// Returns one bit for each lane of a comparison between vectors of floats.
FASTREC_INLINE inline std::uint32_t movemask(Vec<std::int32_t> comparison) {
#ifdef __AVX512F__
  return _mm512_movepi32_mask((__m512i)comparison);
#else
  std::uint32_t bits = 0;
#ifdef __AVX2__
  unroll<kVectorBytes / 32>([&](auto i) FASTREC_INLINE {
    const auto part = load<std::int32_t, 8>(reinterpret_cast<std::int32_t*>(&comparison) + 8 * i);
    bits |= _mm256_movemask_ps((__m256)part) << 8 * i;
  });
#else
  for (int i = 0; i < kLanes<float>; ++i) bits |= (comparison[i] & 1) << i;
#endif
  return bits;
#endif
}

// Combines all lanes in a butterfly reduction, which leaves the result in every lane.
template <int step = 1, class V, class Combine>
FASTREC_INLINE inline V reduce_lanes(V vector, Combine combine) {
  if constexpr (step * sizeof(vector[0]) == sizeof(V)) {
    return vector;
  } else {
    const V other = shuffle(vector, vector, [](int i) { return i ^ step; });
    return reduce_lanes<2 * step>(combine(vector, other), combine);
  }
}

template <class V>
FASTREC_INLINE inline auto sum_lanes(V vector) {
  return reduce_lanes(vector, [](V a, V b) { return a + b; })[0];
}

template <class V>
FASTREC_INLINE inline V vector_max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
FASTREC_INLINE inline V vector_min(V a, V b) {
  return a < b ? a : b;
}

template <class T>
inline T dot(const T* a, const T* b, Index count) {
  Vec<T> sum{};
  for (Index i = 0; i < count; i += kLanes<T>) {
    sum += load_partial(a + i, count - i) * load_partial(b + i, count - i);
  }
  return sum_lanes(sum);
}

inline float square_root(float value) { return __builtin_sqrtf(value); }
inline double square_root(double value) { return __builtin_sqrt(value); }

}  // namespace
}  // namespace fastrec
