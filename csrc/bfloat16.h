// Operands of a product as pairs of bfloat16, each pair in the place of one float. Some processors
// multiply and add such pairs as fast as floats, and so twice as many.
#pragma once

#include "block.h"

namespace fastrec {
namespace {

// Whether a product may round its operands as PyTorch's would, and gains by it.
inline bool coarse(const View& view) {
  return kIsa == Isa::avx512 && view.dtype == DType::bf16 && has_bfloat16_products();
}

#ifdef __AVX512BF16__  // which only these intrinsics use, and only `coarse` leads to them
template <class T>
constexpr bool kHasPairs = std::is_same_v<T, float>;

FASTREC_INLINE inline Floats repeated(float pair) { return _mm512_set1_ps(pair); }

FASTREC_INLINE inline Floats add_pair_products(Floats sum, Floats a, Floats b) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

FASTREC_INLINE inline Floats rounded(Floats first, Floats second) {
  return (Floats)_mm512_cvtne2ps_pbh(second, first);
}

// to[k][i] = (from[2 k][i], from[2 k + 1][i]), in whole vectors.
inline void pair_rows(Block<const float> from, Index rows, Index columns, Block<float> to) {
  using Shorts = Vec<std::int16_t>;
  for_vectors<float>(columns, [=](Index i, Index left) FASTREC_INLINE {
    for (Index k = 0; k < rows; k += 2) {
      const Floats second = k + 1 < rows ? load_some(from[k + 1] + i, left) : Floats{};
      const Shorts both = (Shorts)rounded(load_some(from[k] + i, left), second);
      store(to[k / 2] + i, (Floats)shuffle(both, both, [](int j) { return j / 2 + j % 2 * 16; }));
    }
  });
}

// to[i][k] = (from[i][2 k], from[i][2 k + 1]), likewise.
inline void pair_columns(Block<const float> from, Index rows, Index columns, Block<float> to) {
  for (Index i = 0; i < rows; ++i) {
    for (Index k = 0; k < columns; k += 32) {
      const Floats second = load_some(from[i] + k + 16, max(columns - k - 16, 0));
      store(to[i] + k / 2, rounded(load_some(from[i] + k, columns - k), second));
    }
  }
}
#else
template <class T>
constexpr bool kHasPairs = false;
#endif

}  // namespace
}  // namespace fastrec
