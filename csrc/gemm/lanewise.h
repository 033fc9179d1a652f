// A batched GEMM with one matrix in each vector lane, so that small matrices waste no lanes.
#pragma once

#include "core/block.h"

namespace fastrec {
namespace {

// 3 x 4 accumulators, 3 vectors of A and one of B fill 16 registers. AVX-512 has room for 4 x 4.
constexpr int kLanewiseTileRows = kIsa == Isa::avx512 ? 4 : 3;
constexpr int kLanewiseTileColumns = 4;

// A matrix whose entries are whole vectors. `stride` runs along the rows of A, or along the columns
// of B. Both strides count values, not vectors.
template <class T>
struct LanewiseMatrix {
  const T* data;
  Index stride, k_stride;
};

// Calls epilogue(row, column, vector) for these rows and columns of A @ B.
template <class T, class Epilogue>
FASTREC_NOINLINE void lanewise_gemm(LanewiseMatrix<T> a, LanewiseMatrix<T> b, Range rows,
                                    Range columns, Index k, Epilogue epilogue) {
  for (Index row = rows.begin; row < rows.end; row += kLanewiseTileRows) {
    with_constant<kLanewiseTileRows>(rows.end - row, [&](auto height) FASTREC_INLINE {
      for (Index column = columns.begin; column < columns.end; column += kLanewiseTileColumns) {
        with_constant<kLanewiseTileColumns>(columns.end - column, [&](auto width) FASTREC_INLINE {
          constexpr int R = decltype(height)::value, C = width;
          Vec<T> sums[R][C] = {};
          const T *a_at = a.data + row * a.stride, *b_at = b.data + column * b.stride;
          for (Index step = 0; step < k; ++step, a_at += a.k_stride, b_at += b.k_stride) {
            Vec<T> a_column[R];
            unroll<R>([&](auto r) FASTREC_INLINE { a_column[r] = load(a_at + r * a.stride); });
            unroll<C>([&](auto c) FASTREC_INLINE {
              const Vec<T> b_value = load(b_at + c * b.stride);
              unroll<R>([&](auto r) FASTREC_INLINE { sums[r][c] += a_column[r] * b_value; });
            });
          }
          unroll<R * C>([&](auto i) FASTREC_INLINE {
            epilogue(row + i / C, column + i % C, sums[i / C][i % C]);
          });
        });
      }
    });
  }
}

}  // namespace
}  // namespace fastrec
