// C = A @ B for whole tensors of float32, bfloat16 or float16, on all threads, with float32 sums.
//
// plan.h cuts up the work and operand.h reads the blocks. dense.h or zero_skipping.h multiplies
// them, and prefetches meanwhile what the next step needs. epilogue.h writes the result.
#pragma once

#include "gemm/blocked/epilogue.h"
#include "gemm/blocked/operand.h"
#include "gemm/blocked/plan.h"

namespace fastrec {
namespace {

struct GemmOptions {
  bool skips_zeros;  // of A
  bool bf16_dot;
};

// The panels of B. They are packed once if many blocks of rows use them, as those of a weight, and
// otherwise as each step needs them.
class Panels {
 public:
  Panels(const Operand& b, const GemmPlan& plan, GemmOptions options)
      : b_(b),
        plan_(plan),
        options_(options),
        prepacked_(pays_to_prepack(plan)),
        words_(prepacked_ ? plan.panels * plan.shape.k * plan.panel_ld : 0),
        finite_(prepacked_ ? plan.panels : 0) {
    if (!prepacked_) return;
    const double work = 2 * kMoveCost * plan.shape.k * plan.shape.n;
    parallel_for(plan.panels, work, [&](Index panel, Workspace&) {
      finite_[panel] = pack(panel, {0, plan.shape.k}, packed(panel));
    });
  }

  struct Panel {
    Block<const float> words;
    bool may_skip_zeros;
  };

  Panel get(Index panel, Range k, Block<float> scratch) const {
    if (prepacked_) return {packed(panel).at(k.begin, 0), finite_[panel]};
    return {scratch, pack(panel, k, scratch)};
  }

  void prefetch(BlockPrefetcher& prefetcher, Index panel, Range k) const {
    if (!prepacked_) return b_.prefetch(prefetcher, plan_.columns(panel), k);
    constexpr Index kResidentWords = 100000;  // so few stay in L2 from one task to the next
    if (plan_.shape.k * plan_.shape.n < kResidentWords) return;
    prefetcher.add(view_of(packed(panel), plan_.shape.k, plan_.panel_ld), k, {0, plan_.panel_ld});
  }

 private:
  // A copy that does not fit in cache takes more uses to pay for its trip through memory.
  static bool pays_to_prepack(const GemmPlan& plan) {
    constexpr Index kCachedWords = 1 << 19;
    const bool fits = plan.shape.k * plan.shape.n <= kCachedWords;
    return plan.row_blocks > (fits ? 2 : 8);
  }

  Block<float> packed(Index panel) const {
    return {words_ + panel * plan_.shape.k * plan_.panel_ld, plan_.panel_ld};
  }

  // Returns whether the zeros of A may be skipped with this block.
  bool pack(Index panel, Range k, Block<float> to) const {
    const Range columns = plan_.columns(panel);
    b_.pack_k_major(columns, k, to);
    return options_.skips_zeros && is_finite(to, k.size(), columns.size(), options_.bf16_dot);
  }

  const Operand& b_;
  const GemmPlan& plan_;
  const GemmOptions options_;
  const bool prepacked_;
  Buffer<float> words_;
  Buffer<bool> finite_;
};

// Multiplies a block of A by a block of one panel. `masks` is read only if zeros are skipped.
template <bool bf16_dot>
void multiply_step(Block<const float> a, const NonZeroMask* masks, Panels::Panel b, GemmShape shape,
                   bool first, Block<float> c, BlockPrefetcher& prefetcher) {
  constexpr Index lanes = kLanes<float>;
  if (b.may_skip_zeros) {
    return with_constant<kMaskedVectors>(ceil_div(shape.n, lanes), [&](auto V) {
      multiply_non_zeros<V, bf16_dot>(a, masks, b.words, shape.m, first, c, prefetcher);
    });
  }
  // A panel that was made for skipping zeros is wider than a tile.
  for (Range columns : Blocks{{0, shape.n}, kTileVectors * lanes}) {
    with_constant<kTileVectors>(ceil_div(columns.size(), lanes), [&](auto V) {
      multiply_dense<V, bf16_dot>(a, b.words.at(0, columns.begin), shape.m, shape.k, first,
                                  c.at(0, columns.begin), prefetcher);
    });
  }
}

class BlockedGemm {
 public:
  // No size may be zero.
  BlockedGemm(const View& a, const View& b, GemmOptions options)
      : a_(a, options.bf16_dot),
        b_(transpose_of(b), options.bf16_dot),
        plan_({a_.outer_size, b_.outer_size, a_.k_size}, options.skips_zeros),
        panels_(b_, plan_, options),
        skips_zeros_(options.skips_zeros),
        multiply_(options.bf16_dot ? multiply_step<true> : multiply_step<false>) {}

  void run(const Epilogue& epilogue) const {
    if (plan_.parts == 1) return run_tasks([&](Index) { return epilogue; });
    const Index m = plan_.shape.m, n = plan_.shape.n, ld = round_to_vectors<float>(n);
    const Partials<float> partials(plan_.parts, m * ld);
    run_tasks([&](Index part) {
      const Block<float> partial{partials[part], ld};
      return Epilogue{.out = view_of(partial, m, ld)};
    });
    const double work = kMoveCost * plan_.parts * m * n;
    parallel_for_blocks(m, work, kLanes<float>, [&](Range rows, Workspace&) {
      const Block<float> sums = Block<float>{partials[0], ld}.at(rows.begin, 0);
      for (Index r = 0; r < rows.size(); ++r) {
        partials.reduce(sums[r], n);
        fill_zero(sums[r] + n, ld - n);
      }
      for (Range columns : Blocks{{0, n}, kMaxEpilogueColumns}) {
        epilogue.apply(sums.at(0, columns.begin), rows, columns);
      }
    });
  }

 private:
  // `epilogue_of(part)` returns the epilogue for the tasks of that part of K.
  template <class EpilogueOf>
  void run_tasks(EpilogueOf epilogue_of) const {
    const auto run = [&](Index index, Index next, Workspace& workspace) {
      const GemmTask task = plan_.task(index);
      run_task(task, plan_.task(next), epilogue_of(task.part), workspace);
    };
    parallel_for_with_next(plan_.task_count(), plan_.work, run);
  }

  void run_task(const GemmTask& task, const GemmTask& next_task, const Epilogue& epilogue,
                Workspace& workspace) const {
    const Index rows = task.rows.size(), ld = plan_.panel_ld;
    const Block<float> a_scratch = workspace.matrix<float>(rows, padded_ld<float>(plan_.chunk_k));
    const Block<float> b_scratch = workspace.matrix<float>(plan_.step_k, ld);
    const auto masks = workspace.matrix<NonZeroMask>(ceil_div(plan_.chunk_k, plan_.step_k), rows);
    // With one chunk, each panel is finished before the next starts, so all share their sums.
    const Index sums_stride = task.k.size() > plan_.chunk_k ? rows : 0;
    const Block<float> all_sums =
        workspace.matrix<float>(rows + (task.panels.size() - 1) * sums_stride, ld);
    for (Range chunk : Blocks{task.k, plan_.chunk_k}) {
      const Block<const float> a = a_.outer_major(task.rows, chunk, a_scratch);
      if (skips_zeros_) find_non_zeros(a, rows, chunk.size(), plan_.step_k, masks);
      const bool last_chunk = chunk.end == task.k.end;
      const GemmTask& upcoming = last_chunk ? next_task : task;
      const Range next_chunk =
          upcoming.k.subrange(last_chunk ? upcoming.k.begin : chunk.end, plan_.chunk_k);
      const Index panel_steps = ceil_div(chunk.size(), plan_.step_k);
      for (Index p = 0; p < task.panels.size(); ++p) {
        const Index panel = task.panels.begin + p;
        const Range columns = plan_.columns(panel);
        const Block<float> sums = all_sums.at(p * sums_stride, 0);
        for (Index step = 0; step < panel_steps; ++step) {
          const Range k = chunk.subrange(chunk.begin + step * plan_.step_k, plan_.step_k);
          BlockPrefetcher prefetcher;
          if (k.end < chunk.end) {
            prefetch_panel(prefetcher, panel, {k.end, chunk.end});
          } else if (panel + 1 < task.panels.end) {
            prefetch_panel(prefetcher, panel + 1, chunk);
          } else {
            prefetch_panel(prefetcher, upcoming.panels.begin, next_chunk);
          }
          if (last_chunk) {
            const Index share = ceil_div(rows, panel_steps);
            epilogue.prefetch(prefetcher, task.rows.subrange(task.rows.begin + step * share, share),
                              columns);
          }
          a_.prefetch(prefetcher, upcoming.rows, next_chunk, p * panel_steps + step,
                      task.panels.size() * panel_steps);
          multiply_(a.at(0, k.begin - chunk.begin), masks[step], panels_.get(panel, k, b_scratch),
                    {rows, columns.size(), k.size()}, k.begin == task.k.begin, sums, prefetcher);
        }
        if (last_chunk) epilogue.apply(sums, task.rows, columns);
      }
    }
  }

  // Queues what the first step of `k` needs of a panel.
  void prefetch_panel(BlockPrefetcher& prefetcher, Index panel, Range k) const {
    panels_.prefetch(prefetcher, panel, k.subrange(k.begin, plan_.step_k));
  }

  const Operand a_, b_;
  const GemmPlan plan_;
  const Panels panels_;
  const bool skips_zeros_;
  decltype(&multiply_step<false>) const multiply_;
};

}  // namespace
}  // namespace fastrec
