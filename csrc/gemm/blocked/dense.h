// The dense product of a block of A and a packed panel of B, in register tiles.
#pragma once

#include "gemm/blocked/prefetcher.h"
#include "gemm/microkernel.h"

namespace fastrec {
namespace {

// C = A @ B, or C += A @ B unless this is the `first` block along K. B and C are V vectors wide.
template <int V, bool bf16_dot>
FASTREC_NOINLINE void multiply_dense(Block<const float> a, Block<const float> b, Index rows,
                                     Index k, bool first, Block<float> c,
                                     BlockPrefetcher& prefetcher) {
  constexpr Index kPerPrefetch = 48 / kTileVectors;  // steps along K, which take about 150 cycles
  for (Index row = 0, height; row < rows; row += height) {
    height = tile_height(rows - row);
    with_constant<kTileRows>(height, [&](auto R) FASTREC_INLINE {
      Tile<float, R, V> tile{row, 0, {}};
      for (Index done = 0, count; done < k; done += count) {
        count = prefetcher.step() ? min(kPerPrefetch, k - done) : k - done;
        tile.template accumulate<bf16_dot>({a[row] + done, a.ld, 1}, b.at(done, 0), count);
      }
      tile.for_each([&](Index i, Index j, Floats sum)
                        FASTREC_INLINE { store(c[i] + j, first ? sum : sum + load(c[i] + j)); });
    });
  }
}

}  // namespace
}  // namespace fastrec
