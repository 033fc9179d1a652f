// The product of a block of A and a packed panel of B that skips the zeros of A.
//
// A row of C stays in registers, while a bit mask of the non-zeros in A's row picks rows of the
// panel, which is in L1. That takes one load for each multiply-add.
#pragma once

#include "gemm/bfloat16.h"
#include "gemm/blocked/prefetcher.h"

namespace fastrec {
namespace {

using NonZeroMask = std::uint64_t;
constexpr int kMaskK = 64;  // the most words along K that one mask covers
// Enough accumulators to cover the latency of two FMA units.
constexpr int kMaskedVectors = kIsa == Isa::avx512 ? 9 : 13;

// Writes masks[step][row] for a block of A whose K is cut into steps of `step_k`.
inline void find_non_zeros(Block<const float> a, Index rows, Index k, Index step_k,
                           Block<NonZeroMask> masks) {
  for (Index row = 0; row < rows; ++row) {
    for (Index step = 0, first = 0; first < k; ++step, first += step_k) {
      NonZeroMask mask = 0;
      for_vectors<float>(min(step_k, k - first), [&](Index at, Index valid) FASTREC_INLINE {
        const Words without_sign = (Words)load_partial(a[row] + first + at, valid) << 1;
        mask |= NonZeroMask{movemask(without_sign != 0)} << at;
      });
      masks[step][row] = mask;
    }
  }
}

// Returns whether a packed panel is finite. If not, no zero may be skipped, since 0 * inf is NaN.
inline bool is_finite(Block<const float> panel, Index rows, Index columns, bool bf16_dot) {
  // Adding 1 to an exponent of all ones carries into the sign bit.
  const std::uint32_t exponents = bf16_dot ? 0x7f807f80 : 0x7f800000;
  const std::uint32_t ones = exponents & 0x00800080, signs = ones << 8;
  Words carries{};
  for (Index k = 0; k < rows; ++k) {
    for (Index j = 0; j < columns; j += kLanes<float>) {
      carries |= ((Words)load(panel[k] + j) & exponents) + ones;
    }
  }
  return movemask((carries & signs) != 0) == 0;
}

// C = A @ B, or C += A @ B unless this is the `first` block along K. B and C are V vectors wide,
// and B is finite. `masks` has the non-zeros of each row of A.
template <int V, bool bf16_dot>
FASTREC_NOINLINE void multiply_non_zeros(Block<const float> a, const NonZeroMask* masks,
                                         Block<const float> b, Index rows, bool first,
                                         Block<float> c, BlockPrefetcher& prefetcher) {
  constexpr Index kRowsAhead = 2;
  const Index row_bytes = b.ld * sizeof(float);
  for (Index row = 0; row < rows; ++row) {
    const float* a_row = a[row];
    // The empty asm statements hide addresses from the compiler, which would otherwise compute them
    // anew in the loop, and use indexed loads. Both take more slots in the processor's front end.
    asm("" : "+r"(a_row));
    StreamPrefetcher<kMaskK * sizeof(float)>(a[min(row + kRowsAhead, rows - 1)]).step();
    prefetcher.step();
    Floats sums[V] = {};
    for (NonZeroMask mask = masks[row]; mask; mask &= mask - 1) {
      const Index at = __builtin_ctzll(mask);
      const float a_value = a_row[at];
      const auto* b_row =
          reinterpret_cast<const Floats*>(reinterpret_cast<const char*>(b.data) + at * row_bytes);
      asm("" : "+r"(b_row));
      unroll<V>([&](auto v) FASTREC_INLINE {
        sums[v] = add_product<bf16_dot>(sums[v], a_value, b_row[v]);
      });
    }
    float* c_row = c[row];
    if (!first)
      unroll<V>([&](auto v) FASTREC_INLINE { sums[v] += load(c_row + v * kLanes<float>); });
    unroll<V>([&](auto v) FASTREC_INLINE { store(c_row + v * kLanes<float>, sums[v]); });
  }
}

}  // namespace
}  // namespace fastrec
