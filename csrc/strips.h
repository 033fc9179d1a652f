// Running through the fields of f [B, N, M] with the lanes along m. The vector is the widest that
// fits in M, and a row's last one overlaps its neighbour, so nothing is masked.
#pragma once

#include "block.h"

namespace fastrec {
namespace {

constexpr int kStrips = 4;            // independent running sums, to cover the latency of an add
constexpr Index kBlockValues = 4096;  // a block of rows and its gradient fit in the first cache
constexpr Index kTaskBlocks = 16;     // long enough a stream for the hardware to prefetch

// One vector's worth of m in one row, through all the fields.
struct Strip {
  Index row, m;
  int repeated;  // lanes that the strip before it covers too
};

// Calls body(strips) for groups of kStrips strips; the last group is filled with repeats.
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
      if ((m += lanes) >= dim) m = 0, ++row;
    });
    body(strips);
  }
}

// Walks through memory ahead of the strips, in order, as fast as they consume it.
template <int bytes>
struct Prefetcher {
  std::uintptr_t next;
  FASTREC_INLINE void step() {
    unroll<ceil_div(bytes, kLineBytes)>([&](auto line) FASTREC_INLINE {
      __builtin_prefetch(reinterpret_cast<const void*>(next + line * kLineBytes));
    });
    next += bytes;
  }
};

template <int lanes, class T>
auto prefetch_after(const T* block, Index values) {
  const auto start = reinterpret_cast<std::uintptr_t>(block);
  return Prefetcher<kStrips * lanes * sizeof(T)>{start + values * sizeof(T)};
}

template <int lanes, class Body>
void with_widest(Index dim, Body body) {
  if constexpr (lanes > 1) {
    if (dim < lanes) return with_widest<lanes / 2>(dim, body);
  }
  body(std::integral_constant<int, lanes>{});
}

// Calls body(lanes, rows, scratch) in parallel for blocks of rows. The scratch has room for
// `copies` blocks of f after the first `reserved` values.
template <class T, class Body>
void for_blocks(const View& f, Index copies, Index reserved, Body body) {
  const Index batch = f.size[0];
  const double work = 2 * kMoveCost * batch * width(f);
  // Four rows always make whole groups of strips.
  const Index fitting = kBlockValues / width(f);
  const Index height = fitting ? round_up(fitting, kStrips) : f.size[2] >= 64 ? 1 : kStrips;
  const Index span = block_size(batch, workers_for(work, batch), kTaskBlocks * height, height);
  with_widest<kLanes<T>>(f.size[2], [&](auto lanes) {
    const Index size = reserved + copies * height * width(f);
    for_tasks<T>(ceil_div(batch, span), work, size, [&](Index task, T* scratch) {
      const Range rows = all_rows(f).from(task * span, span);
      for (Index b = rows.begin; b < rows.end; b += height) {
        body(lanes, rows.from(b, height), scratch);
      }
      end_streaming();
    });
  });
}

}  // namespace
}  // namespace fastrec
