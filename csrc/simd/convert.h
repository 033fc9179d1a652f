// Conversion between float and the 16-bit types. Encoding rounds to nearest, ties to even.
#pragma once

#include "simd/vector.h"

namespace fastrec {
namespace {

using Halves = Vec<std::uint16_t, kLanes<float>>;

// Zero-extends each lane to 32 bits.
FASTREC_INLINE inline Words widen(Halves halves) {
#ifdef __AVX512F__
  return (Words)_mm512_maskz_cvtepu16_epi32(0xffff, (__m256i)halves);
#elif defined(__AVX2__)
  // The lambda is a template, so that emulated AVX-512 can discard the branch that it cannot
  // compile.
  return [](auto bits) {
    if constexpr (sizeof bits == 16) {
      return (Words)_mm256_cvtepu16_epi32((__m128i)bits);
    } else {
      return __builtin_convertvector(bits, Words);
    }
  }(halves);
#else
  return __builtin_convertvector(halves, Words);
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

// Converts with integer arithmetic, for processors that have no float16 instructions.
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
    Words half = magnitude < (113 << 23) ? subnormal : vector_min(normal, Words{} + 0x7c00);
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

// Converts `count` values that lie `stride` apart to consecutive floats.
template <class Format>
void decode_values(const std::uint16_t* from, Index stride, Index count, float* to) {
  constexpr int lanes = kLanes<float>;
  Index i = 0;
  if (stride == 1 && count >= lanes) {
    const auto decode = [&](Index at) {
      store(to + at, Format::decode(load<std::uint16_t, lanes>(from + at)));
    };
    for (; i + lanes < count; i += lanes) decode(i);
    return decode(count - lanes);
  }
  for (; i < count; i += lanes) {
    Halves halves{};
    for (Index j = 0; j < min(lanes, count - i); ++j) halves[j] = from[(i + j) * stride];
    store_partial<float>(to + i, Format::decode(halves), count - i);
  }
}

template <class Format>
void encode_values(const float* from, Index count, std::uint16_t* to) {
  constexpr int lanes = kLanes<float>;
  if (count < lanes) {
    std::uint16_t halves[lanes];
    store(halves, Format::encode(load_partial(from, count)));
    return copy_short<lanes / 2>(halves, count, to);
  }
  const auto encode = [&](Index at) { store(to + at, Format::encode(load(from + at))); };
  for (Index i = 0; i + lanes < count; i += lanes) encode(i);
  encode(count - lanes);
}

}  // namespace
}  // namespace fastrec
