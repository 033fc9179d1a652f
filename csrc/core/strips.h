// Loops that reduce over the fields of f [B, N, M], with the vector lanes along M.
//
// A strip is f[b, :, m : m + lanes]. The vector is the widest that fits in M, and a row's last
// strip overlaps the one before, so no load or store is masked.
#pragma once

#include "core/io.h"

namespace fastrec {
namespace {

constexpr int kStrips = 4;  // processed together: independent sums cover the latency of an add

struct Strip {
  Index row, m;
  int overlap;  // the first lanes, which an earlier strip covers too
};

// Calls body(strips) for groups of kStrips strips. The last group is filled up with strips that
// overlap entirely.
template <int lanes, class Body>
FASTREC_INLINE inline void for_strips(Index rows, Index dim, Body body) {
  Index row = 0, m = 0;
  while (row < rows) {
    Strip strips[kStrips];
    unroll<kStrips>([&](auto s) FASTREC_INLINE {
      if (row == rows) {
        strips[s] = {rows - 1, 0, lanes};
        return;
      }
      const Index start = min(m, dim - lanes);
      strips[s] = {row, start, static_cast<int>(m - start)};
      m += lanes;
      if (m >= dim) {
        m = 0;
        ++row;
      }
    });
    body(strips);
  }
}

// Prefetches as much at each step as a group of strips reads from one field.
template <class T, int lanes>
using StripPrefetcher = StreamPrefetcher<kStrips * lanes * sizeof(T)>;

// Returns how many rows of f to take at a time.
inline Index strip_block_rows(const View& f) {
  constexpr Index kBlockValues = 4096;  // a block of f and its gradient fit in L1
  constexpr Index kLongDim = 64;        // one row then has kStrips strips or more
  // A multiple of kStrips rows always makes whole groups of strips.
  const Index fitting = kBlockValues / row_size(f);
  if (fitting > 0) return round_up(fitting, kStrips);
  return f.size[2] >= kLongDim ? 1 : kStrips;
}

// Calls body(lanes, blocks, workspace) in parallel. `blocks` are one task's blocks of rows of f,
// and `lanes` is the width of a strip, as a constant.
template <class T, class Body>
void parallel_for_strip_blocks(const View& f, Body body) {
  constexpr Index kTaskBlocks = 16;  // a stream long enough for the hardware prefetcher
  const Index batch = f.size[0], block_rows = strip_block_rows(f);
  const double work = 2 * kMoveCost * batch * row_size(f);
  with_widest_vector<kLanes<T>>(f.size[2], [&](auto lanes) {
    const auto run_task = [&](Range rows, Workspace& workspace) {
      body(lanes, Blocks{rows, block_rows}, workspace);
    };
    parallel_for_rows(batch, work, {.limit = kTaskBlocks * block_rows, .multiple = block_rows},
                      run_task);
  });
}

}  // namespace
}  // namespace fastrec
