// bf16 dot products (AVX-512's vdpbf16ps), and the packing of their operands.
//
// Two bfloat16 values that are neighbours along K take the place of one float. The instruction
// multiplies both pairs and adds them to a float sum, so it does two multiply-adds in each lane.
#pragma once

#include "core/view.h"
#include "runtime/processor.h"

namespace fastrec {
namespace {

// Returns whether GEMMs on this input should use bf16 dot products. They may when it is bfloat16,
// since PyTorch would round the operands likewise.
inline bool prefers_bf16_dot(const View& view) {
  return kIsa == Isa::avx512 && view.dtype == DType::bf16 && has_fast_bf16_dot();
}

// The compiler emits these instructions only for the intrinsics below, which are reached only after
// a check of the processor. So the AVX-512 kernels also run on processors that lack them.
#ifdef __AVX512BF16__
template <class T>
constexpr bool kHasBf16Dot = std::is_same_v<T, float>;

FASTREC_INLINE inline Floats broadcast_bf16_pair(float pair) { return _mm512_set1_ps(pair); }

FASTREC_INLINE inline Floats add_bf16_dot(Floats sum, Floats a, Floats b) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

// Returns the 16 values of `first` and then those of `second`, rounded to bfloat16.
FASTREC_INLINE inline Floats round_to_bf16(Floats first, Floats second) {
  return (Floats)_mm512_cvtne2ps_pbh(second, first);
}

// to[k][i] = (from[2 k][i], from[2 k + 1][i]), written in whole vectors.
inline void pack_bf16_row_pairs(Block<const float> from, Index rows, Index columns,
                                Block<float> to) {
  using Shorts = Vec<std::int16_t>;
  for_vectors<float>(columns, [=](Index i, Index valid) FASTREC_INLINE {
    for (Index k = 0; k < rows; k += 2) {
      const Floats second = k + 1 < rows ? load_partial(from[k + 1] + i, valid) : Floats{};
      const Shorts both = (Shorts)round_to_bf16(load_partial(from[k] + i, valid), second);
      store(to[k / 2] + i, (Floats)shuffle(both, both, [](int j) { return j / 2 + j % 2 * 16; }));
    }
  });
}

// to[i][k] = (from[i][2 k], from[i][2 k + 1]), written in whole vectors.
inline void pack_bf16_column_pairs(Block<const float> from, Index rows, Index columns,
                                   Block<float> to) {
  for (Index i = 0; i < rows; ++i) {
    for (Index k = 0; k < columns; k += 32) {
      const Floats second = load_partial(from[i] + k + 16, max(columns - k - 16, 0));
      store(to[i] + k / 2, round_to_bf16(load_partial(from[i] + k, columns - k), second));
    }
  }
}
#else
template <class T>
constexpr bool kHasBf16Dot = false;

// These do the same with ordinary instructions. They gain no speed, but let the tests run the
// packing and the loops around a dot product on any processor.
FASTREC_INLINE inline Floats broadcast_bf16_pair(float pair) {
  return (Floats)(Words{} + __builtin_bit_cast(std::uint32_t, pair));
}

FASTREC_INLINE inline Floats add_bf16_dot(Floats sum, Floats a, Floats b) {
  const auto first = [](Floats pairs) FASTREC_INLINE { return (Floats)((Words)pairs << 16); };
  const auto second = [](Floats pairs) FASTREC_INLINE { return (Floats)((Words)pairs & ~0xffffu); };
  return sum + first(a) * first(b) + second(a) * second(b);
}
#endif

// Throws if `add_bf16_dot` is wanted and this processor lacks its instruction.
inline void expect_bf16_dot(bool wanted) {
  if (wanted && kHasBf16Dot<float> && !has_fast_bf16_dot()) {
    throw_invalid("bf16_dot", "is not supported by this processor");
  }
}

// Returns sum + a * b. With `bf16_dot`, `a` and each lane of `b` are pairs of bfloat16.
template <bool bf16_dot, class T, class V>
FASTREC_INLINE inline V add_product(V sum, T a, V b) {
  if constexpr (bf16_dot) {
    return add_bf16_dot(sum, broadcast_bf16_pair(a), b);
  } else {
    return sum + a * b;
  }
}

}  // namespace
}  // namespace fastrec
