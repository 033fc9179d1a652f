// A float32 GEMM that skips the zeros of A, which is stored dense.
//
// A row of C stays in registers, while a bit mask of the non-zeros in A's row picks rows from a
// packed panel of B in L1. That takes one load for each multiply-add, which the processor can
// spare.
#pragma once

#include "core/io.h"

namespace fastrec {
namespace {

using NonZeroMask = std::uint64_t;
constexpr int kMaskK = 64;      // values of K that one mask, and so one panel of B, covers
constexpr int kGroupRows = 16;  // rows of A masked at a time: a cache line, if A is column-major
constexpr int kFloats = kLanes<float>;
// Enough accumulators to cover the latency of two FMA units, in a panel that still fits in L1.
constexpr int kMaxPanelVectors = kIsa == Isa::avx512 ? 9 : 13;

// The masks of up to kGroupRows rows of A, over up to kMaskK values of K.
struct MaskedRows {
  alignas(kLineBytes) float values[kMaskK * kGroupRows];  // [k][row], if A is column-major
  NonZeroMask masks[kGroupRows];

  void from_row_major(const float* a, Index lda, Index rows, Index k_count) {
    for (Index r = 0; r < rows; ++r, a += lda) {
      NonZeroMask mask = 0;
      const auto add_bits = [&](Index k, Index valid) FASTREC_INLINE {
        mask |= NonZeroMask{movemask(load_partial(a + k, valid) != 0)} << k;
      };
      if (k_count == kMaskK) {
        for_vectors<float>(kMaskK, add_bits);  // the constant unrolls the loop
      } else {
        for_vectors<float>(k_count, add_bits);
      }
      masks[r] = mask;
    }
  }

  // Copies the values too, because the cache lines of one row of A may all fall into one L1 set.
  void from_column_major(const float* a, Index lda, Index rows, Index k_count) {
    constexpr int kVectors = kGroupRows / kFloats;
    Words halves[2][kVectors] = {};  // the low and the high 32 bits of each row's mask
    const auto scan = [&](Index count) FASTREC_INLINE {
      unroll<2>([&](auto half) FASTREC_INLINE {
        for (Index k = min(k_count, 32 * (half + 1)) - 1; k >= 32 * half; --k) {
          unroll<kVectors>([&](auto v) FASTREC_INLINE {
            const Floats x = load_partial(a + k * lda + v * kFloats, max(count - v * kFloats, 0));
            store(values + k * kGroupRows + v * kFloats, x);
            halves[half][v] = (halves[half][v] << 1) - (Words)(x != 0);  // true is -1
          });
        }
      });
    };
    if (rows == kGroupRows) {
      scan(kGroupRows);  // the constant removes the masked loads
    } else {
      scan(rows);
    }
    for (int r = 0; r < kGroupRows; ++r) {
      const int v = r / kFloats, lane = r % kFloats;
      masks[r] = NonZeroMask{halves[1][v][lane]} << 32 | halves[0][v][lane];
    }
  }
};

// Packs a block of B into a panel of V vectors, and returns whether all of it is finite.
template <int V>
bool pack_b_panel(const float* b, Index ldb, Index k_count, Index columns, float* panel) {
  Floats non_finite[2] = {};  // x - x is NaN if x is not finite, and zero otherwise
  for (Index k = 0; k < k_count; ++k, b += ldb, panel += V * kFloats) {
    unroll<V>([&](auto v) FASTREC_INLINE {
      const Floats x = load_partial(b + v * kFloats, v + 1 < V ? kFloats : columns - v * kFloats);
      non_finite[v % 2] = (Floats)((Words)non_finite[v % 2] | (Words)(x - x));
      store(panel + v * kFloats, x);
    });
  }
  return sum_lanes(non_finite[0] + non_finite[1]) == 0;
}

// The micro-kernel: c_row = sum of a_row[k] * panel[k] over the set bits k of the mask. Unless this
// is the first block of K, the sum is added to c_row.
template <int V, int a_stride>
FASTREC_INLINE inline void multiply_masked_row(NonZeroMask mask, const float* a_row,
                                               const float* panel, bool first, float* c_row) {
  Floats sum[V] = {};
  // The empty asm statements hide values from the compiler, which would otherwise expand the
  // multiplication into shifts and adds, and use indexed loads. Both take more slots in the
  // processor's front end, which is the bottleneck here.
  Index row_bytes = V * sizeof(Floats);
  asm("" : "+r"(row_bytes));
  for (; mask; mask &= mask - 1) {
    const Index k = __builtin_ctzll(mask);
    const float a_value = a_row[k * a_stride];
    const auto* b_row =
        reinterpret_cast<const Floats*>(reinterpret_cast<const char*>(panel) + k * row_bytes);
    asm("" : "+r"(b_row));
    unroll<V>([&](auto v) FASTREC_INLINE { sum[v] += a_value * b_row[v]; });
  }
  if (!first) unroll<V>([&](auto v) FASTREC_INLINE { sum[v] += load(c_row + v * kFloats); });
  unroll<V>([&](auto v) FASTREC_INLINE { store(c_row + v * kFloats, sum[v]); });
}

// out[rows, columns] = A[rows, :] @ B[:, columns], where the columns fill V vectors. B is
// row-major.
template <int V, bool column_major_a>
void zero_skipping_gemm(const View& a, const View& b, Range rows, Range columns, const View& out,
                        Workspace& workspace) {
  constexpr Index kPanelLd = V * kFloats, kLine = kLineBytes / sizeof(float);
  constexpr Index kLinesPerMask = kMaskK / kLine;
  float* panel = workspace.array<float>(kMaskK * kPanelLd);
  const Block<float> c = workspace.matrix<float>(rows.size(), kPanelLd);
  const Index row_stride = column_major_a ? 1 : a.stride[0];
  const Index k_stride = column_major_a ? a.stride[1] : 1;
  const Index k_total = a.size[1], ldb = b.stride[0];
  MaskedRows group;
  for (Index k = 0; k < k_total; k += kMaskK) {
    const Index k_count = min(kMaskK, k_total - k);
    const float* b_block = data<float>(b) + k * ldb + columns.begin;
    const bool finite = pack_b_panel<V>(b_block, ldb, k_count, columns.size(), panel);
    // No zero may be skipped if B is not finite, since 0 * inf is NaN.
    const NonZeroMask forced = finite ? 0 : ~NonZeroMask{0} >> (kMaskK - k_count);
    const float* a_block = data<float>(a) + rows.begin * row_stride + k * k_stride;
    for (Index first = 0; first < rows.size(); first += kGroupRows) {
      const Index count = min(kGroupRows, rows.size() - first);
      const float* a_group = a_block + first * row_stride;
      if constexpr (column_major_a) {
        group.from_column_major(a_group, k_stride, count, k_count);
      } else {
        group.from_row_major(a_group, row_stride, count, k_count);
      }
      const float* next_group = first + kGroupRows < rows.size() ? a_group + kGroupRows * row_stride
                                                                 : a_block + kMaskK * k_stride;
      for (Index r = 0, row = first; r < count; ++r, ++row) {
        // Each row prefetches its share of the next group of A, and one row of the next block of B.
        unroll<kLinesPerMask>([&](auto i) FASTREC_INLINE {
          const Index offset =
              column_major_a ? (r * kLinesPerMask + i) * k_stride : r * row_stride + i * kLine;
          prefetch(next_group + kLine - 1 + offset);
        });
        if (row < kMaskK) {
          unroll<ceil_div(kPanelLd, kLine) + 1>([&](auto i) FASTREC_INLINE {
            prefetch_to_l2(b_block + (kMaskK + row) * ldb + i * kLine);
          });
        }
        const float* a_row = column_major_a ? group.values + r : a_group + r * row_stride;
        multiply_masked_row<V, column_major_a ? kGroupRows : 1>(
            group.masks[r] | forced, a_row, panel, k == 0, c.data + row * kPanelLd);
      }
      if (k + kMaskK >= k_total) {
        write<float>(c.at(first, 0), out, rows.subrange(rows.begin + first, count), columns);
      }
    }
  }
}

}  // namespace
}  // namespace fastrec
