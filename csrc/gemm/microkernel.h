// The GEMM micro-kernel: one register tile of A @ B, and the loop over such tiles.
#pragma once

#include "core/io.h"
#include "gemm/bfloat16.h"

namespace fastrec {
namespace {

// 6 x 2 accumulators, 2 vectors of B and a broadcast of A fill 16 registers; 6 x 4 fills 32.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kIsa == Isa::avx512 ? 4 : 2;

// The operand A [m, k]. Its values are broadcast one at a time, so it may have any strides.
template <class T>
struct MatrixA {
  const T* data;
  Index row_stride, k_stride;
  bool bf16_dot = false;  // A and B may be rounded to bfloat16; one of the strides must then be 1
};

template <class T>
MatrixA<std::remove_const_t<T>> row_major(Block<T> block, bool bf16_dot = false) {
  return {block.data, block.ld, 1, bf16_dot};
}

template <class T>
MatrixA<std::remove_const_t<T>> transposed(Block<T> block, bool bf16_dot = false) {
  return {block.data, 1, block.ld, bf16_dot};
}

// The sizes of a GEMM: A is [m, k], B is [k, n] and C is [m, n].
struct GemmShape {
  Index m, n, k;
};

// The accumulators for R rows and V vectors of C, from `row` and `column` on.
template <class T, int R, int V>
struct Tile {
  Index row, column;
  Vec<T> sums[R][V];

  // Calls body(row, column, sum) for each vector.
  template <class Body>
  FASTREC_INLINE void for_each(Body body) const {
    unroll<R * V>([&](auto i) FASTREC_INLINE {
      body(row + i / V, column + i % V * kLanes<T>, sums[i / V][i % V]);
    });
  }

  // Adds a @ b to the sums. With `bf16_dot`, each value of a and b is a pair of bfloat16.
  template <bool bf16_dot>
  FASTREC_INLINE void accumulate(MatrixA<T> a, Block<const T> b, Index k) {
#pragma GCC unroll 2
    for (; k > 0; --k) {
      Vec<T> b_row[V];
      unroll<V>([&](auto v) FASTREC_INLINE { b_row[v] = load(b.data + v * kLanes<T>); });
      unroll<R>([&](auto r) FASTREC_INLINE {
        const T a_value = a.data[r * a.row_stride];
        unroll<V>([&](auto v) FASTREC_INLINE {
          sums[r][v] = add_product<bf16_dot>(sums[r][v], a_value, b_row[v]);
        });
      });
      a.data += a.k_stride;
      b.data += b.ld;
    }
  }
};

// Returns the height of the next tile. The last two tiles share their rows evenly: two tiles of 4
// rows keep the FMA units busy, where one of 6 and one of 2 would not.
FASTREC_INLINE inline Index tile_height(Index remaining_rows) {
  const bool last_two = remaining_rows > kTileRows && remaining_rows < 2 * kTileRows;
  return last_two ? (remaining_rows + 1) / 2 : min(remaining_rows, kTileRows);
}

// Computes each tile of A @ B and calls epilogue(tile). `rows_of_a(row, count)` returns those rows
// of A.
template <bool bf16_dot, class T, class RowsOfA, class Epilogue>
FASTREC_NOINLINE void for_tiles(RowsOfA rows_of_a, ConstBlock<T> b, Index m, Index n, Index k,
                                ConstBlock<T> c, Epilogue epilogue, RowPrefetcher* prefetcher) {
  for (Index row = 0, height; row < m; row += height) {
    height = tile_height(m - row);
    const MatrixA<T> a = rows_of_a(row, height);
    with_constant<kTileRows>(height, [&](auto R) FASTREC_INLINE {
      for (Index column = 0; column < n; column += kTileVectors * kLanes<T>) {
        const Index vectors = ceil_div(n - column, kLanes<T>);
        with_constant<kTileVectors>(vectors, [&](auto V) FASTREC_INLINE {
          Tile<T, decltype(R)::value, V> tile{row, column, {}};
          if (c.data) {
            tile.for_each([&](Index i, Index j, auto) FASTREC_INLINE {
              if ((j - column) * sizeof(T) % kLineBytes == 0) prefetch(c[i] + j);
            });
          }
          if (prefetcher) prefetcher->step();
          tile.template accumulate<bf16_dot>(a, b.at(0, column), k);
          epilogue(tile);
        });
      }
    });
  }
}

}  // namespace
}  // namespace fastrec
