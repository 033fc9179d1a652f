// Runs of values between a tensor's dtype and the type that a kernel computes in.
#pragma once

#include "simd.h"

namespace fastrec {
namespace {

using Halves = Vec<std::uint16_t, kLanes<float>>;
using Words = Vec<std::uint32_t>;
using Floats = Vec<float>;

FASTREC_INLINE inline Words widen(Halves halves) {
#ifdef __AVX512F__
  return (Words)_mm512_maskz_cvtepu16_epi32(0xffff, (__m256i)halves);
#else
#ifdef __AVX2__
  return [](auto bits) {
    if constexpr (sizeof bits == 16)
      return (Words)_mm256_cvtepu16_epi32((__m128i)bits);
    else
      return __builtin_convertvector(bits, Words);
  }(halves);
#else
  return __builtin_convertvector(halves, Words);
#endif
#endif
}

struct BFloat16 {
  static Floats decode(Halves halves) { return (Floats)(widen(halves) << 16); }
  static Halves encode(Floats floats) {
    const Words bits = (Words)floats;
    const Words nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __builtin_convertvector(floats == floats ? nearest_even : Words{} + 0x7fc0, Halves);
  }
};

// In arithmetic, for processors that cannot convert float16 themselves.
struct PortableFloat16 {
  static Floats decode(Halves halves) {
    const Words bits = widen(halves), magnitude = (bits & 0x7fff) << 13;
    const Words normal = magnitude + (112 << 23);  // the exponent biases are 127 and 15
    const Words subnormal = (Words)((Floats)(normal + (1 << 23)) - 0x1p-14f);
    const Words finite = magnitude < (1 << 23) ? subnormal : normal;
    return (Floats)((magnitude >= (31 << 23) ? magnitude | 0x7f800000 : finite) | bits >> 15 << 31);
  }
  static Halves encode(Floats floats) {
    const Words bits = (Words)floats, magnitude = bits & 0x7fffffff;
    const Words normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Adding 0.5 rounds to a multiple of 2^-24, which is the step between subnormals.
    const Words subnormal = (Words)((Floats)magnitude + 0.5f) - 0x3f000000;
    Words half = magnitude < (113 << 23) ? subnormal : lesser(normal, Words{} + 0x7c00);
    half = floats == floats ? half : Words{} + 0x7e00;
    return __builtin_convertvector(half | bits >> 31 << 15, Halves);
  }
};

template <int bytes>
struct Float16For : PortableFloat16 {};

#if defined(__AVX512F__)
template <>
struct Float16For<64> {
  static auto decode(Vec<std::uint16_t, 16> h) { return _mm512_maskz_cvtph_ps(0xffff, (__m256i)h); }
  static auto encode(__m512 f) { return (Halves)_mm512_maskz_cvtps_ph(0xffff, f, 0); }
};
#elif defined(__F16C__)
template <>
struct Float16For<32> {
  static auto decode(Vec<std::uint16_t, 8> h) { return _mm256_cvtph_ps((__m128i)h); }
  static auto encode(__m256 f) { return (Vec<std::uint16_t, 8>)_mm256_cvtps_ph(f, 0); }
};
#endif

using Float16 = Float16For<kVectorBytes>;

template <class Format>
void decode_run(const std::uint16_t* from, Index step, Index count, float* to) {
  constexpr int lanes = kLanes<float>;
  Index i = 0;
  if (step == 1 && count >= lanes) {
    const auto decode = [&](Index at) {
      store(to + at, Format::decode(load<std::uint16_t, lanes>(from + at)));
    };
    for (; i + lanes < count; i += lanes) decode(i);
    return decode(count - lanes);
  }
  for (; i < count; i += lanes) {
    Halves halves{};
    for (Index j = 0; j < min(lanes, count - i); ++j) halves[j] = from[(i + j) * step];
    store_some<float>(to + i, Format::decode(halves), count - i);
  }
}

template <class Format>
void encode_run(const float* from, Index count, std::uint16_t* to) {
  constexpr int lanes = kLanes<float>;
  if (count < lanes) {
    std::uint16_t halves[lanes];
    store(halves, Format::encode(load_some(from, count)));
    return copy_few<lanes / 2>(halves, count, to);
  }
  const auto encode = [&](Index at) { store(to + at, Format::encode(load(from + at))); };
  for (Index i = 0; i + lanes < count; i += lanes) encode(i);
  encode(count - lanes);
}

template <class T>
constexpr DType kDType = std::is_same_v<T, double> ? DType::f64 : DType::f32;

template <class T>
T* data(const View& view) {
  return reinterpret_cast<T*>(view.data);
}

constexpr View kNone{};

// Contiguous scratch memory as a view.
template <class T>
View matrix(T* memory, Index rows, Index columns) {
  return {
      reinterpret_cast<char*>(memory), kDType<T>, sizeof(T), {rows, columns, 1}, {columns, 1, 1}};
}

inline bool given(const View& view) { return view.dtype != DType::none; }

// Calls body(T{}) with the type to compute in: double for float64, float for all narrower types.
// Reading and writing rely on this, so every floating view of the call must be listed.
template <class Body, class... Others>
void with_precision(Body body, const View& first, const Others&... others) {
  const bool wide = first.dtype == DType::f64;
  if ((... || (given(others) && (others.dtype == DType::f64) != wide))) {
    refuse("float64", "cannot be mixed with narrower types");
  }
  wide ? body(double{}) : body(float{});
}

// Reads `count` values that lie `step` apart, from element `offset` of the view on.
template <class T>
FASTREC_INLINE inline void read_run(const View& view, Index offset, Index step, Index count,
                                    T* to) {
  if (view.dtype == kDType<T>) {
    const T* from = data<T>(view) + offset;
    if (step == 1) return copy(from, count, to);
    for (Index i = 0; i < count; ++i) to[i] = from[i * step];
  } else if constexpr (std::is_same_v<T, float>) {
    const auto decode = view.dtype == DType::bf16 ? decode_run<BFloat16> : decode_run<Float16>;
    decode(data<std::uint16_t>(view) + offset, step, count, to);
  }
}

template <class T>
FASTREC_INLINE inline void write_run(const T* from, Index count, const View& view, Index offset) {
  if (view.dtype == kDType<T>) {
    copy(from, count, data<T>(view) + offset);
  } else if constexpr (std::is_same_v<T, float>) {
    const auto encode = view.dtype == DType::bf16 ? encode_run<BFloat16> : encode_run<Float16>;
    encode(from, count, data<std::uint16_t>(view) + offset);
  }
}

}  // namespace
}  // namespace fastrec
