// How a GEMM is cut into tasks for the threads, and into blocks for the caches.
//
// The columns of B and C are cut into panels, each as wide as a micro-kernel. A task is a block of
// rows, a group of panels and a part of K. It goes through its part of K in chunks, so that its
// block of A stays in L2 while the panels pass. A step multiplies some of a chunk by one panel.
#pragma once

#include "core/reduce.h"
#include "gemm/blocked/dense.h"
#include "gemm/blocked/zero_skipping.h"

namespace fastrec {
namespace {

struct GemmTask {
  Range rows, panels, k;
  Index part;  // which split-K partial it sums
};

class GemmPlan {
 public:
  // `gemm_shape.k` counts words; see operand.h.
  GemmPlan(GemmShape gemm_shape, bool skips_zeros) : shape(gemm_shape) {
    const Index vectors = ceil_div(shape.n, kLanes<float>);
    panels = ceil_div(vectors, skips_zeros ? kMaskedVectors : kTileVectors);
    panel_ld = ceil_div(vectors, panels) * kLanes<float>;
    work = (double(shape.m) + kMoveCost) * (shape.k + kMoveCost) * vectors * kLanes<float>;
    split_into_tasks();
    choose_chunks(skips_zeros);
  }

  const GemmShape shape;
  double work;
  Index panels, panel_ld;
  Index row_blocks, panel_groups, parts;
  Index chunk_k, step_k;

  Index task_count() const { return row_blocks * panel_groups * parts; }
  Range columns(Index panel) const { return even_part(shape.n, panel, panels, kLanes<float>); }

  // The task after the last one is empty.
  GemmTask task(Index index) const {
    if (index == task_count()) return {};
    const Index part = index / (row_blocks * panel_groups);
    return {even_part(shape.m, index / panel_groups % row_blocks, row_blocks, kRowMultiple),
            even_part(panels, index % panel_groups, panel_groups),
            even_part(shape.k, part, parts, kKMultiple), part};
  }

 private:
  static constexpr Index kRowMultiple = 2;
  static constexpr Index kKMultiple = kLineBytes / sizeof(float);  // so blocks start on a line
  // A block of A and one of C, at their largest, take 700 KB of L2.
  static constexpr Index kBlockRows = 208, kBlockColumns = 448, kChunkK = 416;
  // A task with less than this on a side spends too much of its time on packing.
  static constexpr Index kMinRows = 24, kMinPartK = 512;

  void split_into_tasks() {
    const Index workers = worker_count(work, shape.m * panels * ceil_div(shape.k, kMinPartK));
    row_blocks = ceil_div(shape.m, kBlockRows);
    panel_groups = ceil_div(panels, max(1, kBlockColumns / panel_ld));
    parts = split_k_count(shape.k, 1);
    // Splits the longest side further, until the tasks divide evenly or are many.
    while (task_count() % workers != 0 && task_count() < 8 * workers) {
      const Index rows = shape.m / row_blocks, columns = shape.n / panel_groups;
      const bool rows_split = rows >= 2 * kMinRows, columns_split = panel_groups < panels;
      if (shape.k / parts >= 2 * kMinPartK && shape.k / parts > 4 * max(rows, columns)) {
        ++parts;
      } else if (columns_split && (columns > rows || !rows_split)) {
        ++panel_groups;
      } else if (rows_split) {
        ++row_blocks;
      } else {
        break;
      }
    }
  }

  void choose_chunks(bool skips_zeros) {
    const Index part_k = round_up(ceil_div(shape.k, parts), kKMultiple);
    chunk_k = balanced_block_size(part_k, 1, {.limit = kChunkK, .multiple = kKMultiple});
    // A step's block of B stays in L1, whose rest is for the rows of A and C that pass through.
    const Index fitting_rows = l1_cache_bytes() * 7 / 8 / (panel_ld * sizeof(float));
    const Index limit = fitting_rows / kKMultiple * kKMultiple;
    if (skips_zeros) {
      step_k = min(kMaskK, limit);
      chunk_k = round_up(chunk_k, step_k);
    } else {
      step_k = balanced_block_size(chunk_k, 1, {.limit = limit, .multiple = kKMultiple});
    }
  }
};

}  // namespace
}  // namespace fastrec
