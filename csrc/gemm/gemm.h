// Single-threaded GEMM on operands that a kernel has just made, and so are in cache. The caller
// does the cache blocking: B should fit in L1, and its rows must be readable up to a whole vector.
// blocked/ runs the same micro-kernel over whole tensors.
#pragma once

#include "gemm/microkernel.h"

namespace fastrec {
namespace {

// Rounds and packs the operands, and multiplies them with bf16 dot products. B is packed whole, and
// A as each tile needs it.
template <class T, class Epilogue>
FASTREC_NOINLINE void bf16_gemm(MatrixA<T> a, ConstBlock<T> b, GemmShape shape, ConstBlock<T> c,
                                Epilogue epilogue, RowPrefetcher* prefetcher) {
  constexpr Index lanes = kLanes<T>;
  const Index m = shape.m, n = shape.n, k = shape.k;
  const Index k_pairs = ceil_div(k, 2), lda = round_to_vectors<T>(k_pairs);
  const Index ldb = n > kTileVectors * lanes ? padded_ld<T>(n) : round_to_vectors<T>(n);
  Workspace workspace;
  const Block<T> packed_b = workspace.matrix<T>(k_pairs, ldb);
  T* packed_a = workspace.array<T>(lanes * lda);
  pack_bf16_row_pairs(b, k, n, packed_b);
  // A transposed A is packed a vector of rows at a time, which can serve more than one tile.
  Index first_packed = -lanes;
  const auto rows_of_a = [&](Index row, Index count) -> MatrixA<T> {
    const T* from = a.data + row * a.row_stride;
    if (a.k_stride == 1) {
      pack_bf16_column_pairs(Block<const T>{from, a.row_stride}, count, k, {packed_a, lda});
      return {packed_a, lda, 1};
    }
    if (row + count > first_packed + lanes) {
      first_packed = row;
      pack_bf16_row_pairs(Block<const T>{from, a.k_stride}, k, min(m - row, lanes),
                          {packed_a, lanes});
    }
    return {packed_a + (row - first_packed), 1, lanes};
  };
  for_tiles<true, T>(rows_of_a, packed_b, m, n, k_pairs, c, epilogue, prefetcher);
}

// Calls epilogue(tile) for every register tile of A @ B. If `c` is not null, the part of it under a
// tile is prefetched while the tile is computed. `prefetcher` takes one step for each tile.
template <class T, class Epilogue>
FASTREC_INLINE inline void gemm_with_epilogue(MatrixA<T> a, ConstBlock<T> b, GemmShape shape,
                                              ConstBlock<T> c, Epilogue epilogue,
                                              RowPrefetcher* prefetcher = nullptr) {
  if constexpr (kHasBf16Dot<T>) {
    constexpr Index kMinSide = 16;  // a smaller GEMM does not pay for packing its operands
    if (a.bf16_dot && shape.m >= kMinSide && shape.k >= kMinSide && shape.n > kMinSide) {
      return bf16_gemm(a, b, shape, c, epilogue, prefetcher);
    }
  }
  const auto rows_of_a = [a](Index row, Index) FASTREC_INLINE {
    return MatrixA<T>{a.data + row * a.row_stride, a.row_stride, a.k_stride};
  };
  for_tiles<false, T>(rows_of_a, b, shape.m, shape.n, shape.k, c, epilogue, prefetcher);
}

// Whether a GEMM overwrites C or adds to it, as BLAS's beta of 0 or 1 does.
enum class Update { overwrite, add };

constexpr Update add_if(bool condition) { return condition ? Update::add : Update::overwrite; }

// C = A @ B, or C += A @ B. The rows of C are written up to a whole vector.
template <class T>
FASTREC_INLINE inline void gemm(MatrixA<T> a, ConstBlock<T> b, GemmShape shape, Block<T> c,
                                Update update, RowPrefetcher* prefetcher = nullptr) {
  const auto epilogue = [c, add = update == Update::add](const auto& tile) FASTREC_INLINE {
    if (add) {
      tile.for_each([&](Index i, Index j, Vec<T> sum)
                        FASTREC_INLINE { store(c[i] + j, sum + load(c[i] + j)); });
    } else {
      tile.for_each([&](Index i, Index j, Vec<T> sum) FASTREC_INLINE { store(c[i] + j, sum); });
    }
  };
  gemm_with_epilogue(a, b, shape, c, epilogue, prefetcher);
}

}  // namespace
}  // namespace fastrec
