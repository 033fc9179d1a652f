// Vectors for the instruction set named by FASTREC_ISA, on GCC and Clang vector types.
//
// This header and all that build on it keep their code in an unnamed namespace and instantiate no
// standard containers. Otherwise the linker may keep only the AVX-512 copy of a shared function.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels.h"

#ifndef FASTREC_INLINE
#define FASTREC_INLINE __attribute__((always_inline))
#endif

namespace fastrec {
namespace {

constexpr Isa kIsa = Isa::FASTREC_ISA;
constexpr int kVectorBytes = kIsa == Isa::avx512 ? 64 : kIsa == Isa::avx2 ? 32 : 16;
constexpr int kLineBytes = 64;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(lanes * sizeof(T))));
};
template <class T, int lanes = kLanes<T>>
using Vec = typename VectorOf<T, lanes>::type;

// The signed integer as wide as T, which is what comparing vectors of T gives.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a < b ? b : a; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

template <class T>
constexpr Index whole_vectors(Index count) {
  return round_up(count, kLanes<T>);
}

// A row length of at least `count` in an odd number of cache lines, so that walking down a column
// uses every cache set.
template <class T>
constexpr Index padded(Index count) {
  constexpr Index line = kLineBytes / sizeof(T);
  return (ceil_div(count, line) | 1) * line;
}

// Calls body(0) ... body(count - 1) with constants, which keeps arrays of vectors in registers.
template <int count, class Body>
FASTREC_INLINE inline void unroll(Body&& body) {
  [&]<int... i>(std::integer_sequence<int, i...>) FASTREC_INLINE {
    (body(std::integral_constant<int, i>{}), ...);
  }(std::make_integer_sequence<int, count>{});
}

// Calls body with min(value, most) as a constant; value is at least 1.
template <int most, class Body>
FASTREC_INLINE inline void with_constant(Index value, Body&& body) {
  if constexpr (most > 1) {
    if (value < most) return with_constant<most - 1>(value, body);
  }
  body(std::integral_constant<int, most>{});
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

template <class T, int lanes = kLanes<T>>
FASTREC_INLINE inline Vec<Bits<T>, lanes> lane_numbers() {
  return []<int... i>(std::integer_sequence<int, i...>) {
    return Vec<Bits<T>, lanes>{i...};
  }(std::make_integer_sequence<int, lanes>{});
}

// Copies fewer than 2 * most values as two overlapping pieces. Masked stores are slow on AMD.
template <int most, class T>
FASTREC_INLINE inline void copy_few(const T* from, Index count, T* to) {
  if (count >= most) {
    std::memcpy(to, from, most * sizeof(T));
    std::memcpy(to + count - most, from + count - most, most * sizeof(T));
  } else if constexpr (most > 1) {
    copy_few<most / 2>(from, count, to);
  }
}

template <class T>
FASTREC_INLINE inline void copy(const T* from, Index count, T* to) {
  constexpr int lanes = kLanes<T>;
  if (count < 2 * lanes) return copy_few<lanes>(from, count, to);
  for (Index i = 0; i + lanes < count; i += lanes) store(to + i, load(from + i));
  store(to + count - lanes, load(from + count - lanes));
}

// As `copy`, for memory too large to stay in cache: whole lines are written without being read
// first. `end_streaming` must follow before another thread looks.
template <class T>
inline void stream(const T* from, Index count, T* to) {
#ifdef __AVX2__
  constexpr Index line = kLineBytes / sizeof(T), half = line / 2;
  Index i = min(count, -reinterpret_cast<std::uintptr_t>(to) % kLineBytes / sizeof(T));
  copy(from, i, to);
  for (; i + line <= count; i += line) {
    _mm256_stream_ps(reinterpret_cast<float*>(to + i), (__m256)load<T, half>(from + i));
    _mm256_stream_ps(reinterpret_cast<float*>(to + i + half),
                     (__m256)load<T, half>(from + i + half));
  }
  from += i, to += i, count -= i;
#endif
  copy(from, count, to);
}

inline void end_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

template <class T>
inline void clear(T* to, Index count) {
  if (count > 0) std::memset(to, 0, count * sizeof(T));
}

// The first `count` values, or a whole vector if there are more, and zeros in the other lanes.
template <class T>
FASTREC_INLINE inline Vec<T> load_some(const T* from, Index count) {
  if (count >= kLanes<T>) return load(from);
#ifdef __AVX512F__
  return (Vec<T>)_mm512_maskz_loadu_ps((1u << (count * sizeof(T) / 4)) - 1, from);
#else
#ifdef __AVX2__
  if constexpr (kVectorBytes == 32) {
    const auto mask = lane_numbers<T>() < static_cast<Bits<T>>(count);
    return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from), (__m256i)mask);
  }
#endif
  T values[kLanes<T>] = {};
  copy_few<kLanes<T> / 2>(from, count, values);
  return load(values);
#endif
}

template <class T>
FASTREC_INLINE inline void store_some(T* to, Vec<T> vector, Index count) {
  if (count >= kLanes<T>) return store(to, vector);
  T values[kLanes<T>];
  store(values, vector);
  copy_few<kLanes<T> / 2>(values, count, to);
}

// Calls body(i, left) for each vector of `count` values; `left` is a constant for whole ones.
template <class T, class Body>
FASTREC_INLINE inline void for_vectors(Index count, Body body) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, kLanes<T>);
  if (i < count) body(i, count - i);
}

// Lane i of the result is lane pick(i) of a followed by b.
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

// One bit for each lane of a comparison between vectors of floats.
FASTREC_INLINE inline std::uint32_t lane_bits(Vec<std::int32_t> comparison) {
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

// Combines all lanes in a tree and leaves the result in each.
template <int step = 1, class V, class Combine>
FASTREC_INLINE inline V fold(V vector, Combine combine) {
  if constexpr (step * sizeof(vector[0]) == sizeof(V)) {
    return vector;
  } else {
    const V other = shuffle(vector, vector, [](int i) { return i ^ step; });
    return fold<2 * step>(combine(vector, other), combine);
  }
}

template <class V>
FASTREC_INLINE inline auto sum_lanes(V vector) {
  return fold(vector, [](V a, V b) { return a + b; })[0];
}

template <class V>
FASTREC_INLINE inline V greater(V a, V b) {
  return a > b ? a : b;
}

template <class V>
FASTREC_INLINE inline V lesser(V a, V b) {
  return a < b ? a : b;
}

template <class T>
inline T dot(const T* a, const T* b, Index count) {
  Vec<T> sum{};
  for (Index i = 0; i < count; i += kLanes<T>) {
    sum += load_some(a + i, count - i) * load_some(b + i, count - i);
  }
  return sum_lanes(sum);
}

inline float root(float value) { return __builtin_sqrtf(value); }
inline double root(double value) { return __builtin_sqrt(value); }

}  // namespace
}  // namespace fastrec
