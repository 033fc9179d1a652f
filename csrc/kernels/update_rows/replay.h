// Replays the steps that rows have skipped, with a gradient of zero and the bits of all_rows.h.
// history[s] is the rule of step s, and row r has taken the first steps_taken[r] of them.
//
// One row's steps form a chain of dependent square roots and divisions, so several rows advance
// together. The rows are sorted by their first skipped step, and cut into blocks that stay in L1.
// A row joins its block when the replay reaches that step.
#pragma once

#include "embedding/fields.h"
#include "embedding/radix_sort.h"
#include "kernels/update_rows/row_blocks.h"
#include "simd/subnormals.h"

namespace fastrec {
namespace {

// This many independent vectors hide the latency of a step.
constexpr int kReplayVectors = 8;
template <class T>
constexpr Index kReplayValues = kReplayVectors * kLanes<T>;

template <class T>
struct History {
  History(const View& view, const Tensors& tensors)
      : rules(data<const UpdateRule<T>>(view)), steps(view.size[0]) {
    Stages stages{};
    for (int t = 0; t < kTensors; ++t) stages.has[t] = given(tensors[t]);
    for (Index s = 0; s < steps; ++s) stages.centered |= rules[s].centered != 0;
    is_adam = stages.is_adam();
  }

  const UpdateRule<T>* rules;
  Index steps;
  bool is_adam;  // whether every step has just the stages of Adam without AMSGrad
};

// Returns whether test(vector) holds in every lane of the vectors that cover `count` values.
template <class T, class Test>
FASTREC_INLINE inline bool all_values(const T* values, Index count, Test test) {
  Vec<Int<T>> holds = ~Vec<Int<T>>{};
  for (Index i = 0; i < count; i += kLanes<T>) holds &= test(load(values + i));
  return reduce_lanes(holds, [](auto a, auto b) { return a & b; })[0] != 0;
}

// Replaces each value x by decay(x, rule) for each of these steps, in registers. The values are
// padded to a multiple of kReplayValues.
template <class T, class Decay>
void decay_block(T* values, Index count, const UpdateRule<T>* rules, Range steps, Decay decay) {
  for (T* tile = values; tile < values + count; tile += kReplayValues<T>) {
    Vec<T> x[kReplayVectors];
    unroll<kReplayVectors>([&](auto i) FASTREC_INLINE { x[i] = load(tile + i * kLanes<T>); });
    for (Index s = steps.begin; s < steps.end; ++s) {
      unroll<kReplayVectors>([&](auto i) FASTREC_INLINE { x[i] = decay(x[i], rules[s]); });
    }
    unroll<kReplayVectors>([&](auto i) FASTREC_INLINE { store(tile + i * kLanes<T>, x[i]); });
  }
}

// Values are at rest if their first moments are zero and no L2 penalty pulls on them. The rule's
// quotient is then exactly zero, and a step only scales the weight and the second moment. This
// takes the first of `steps` for as long as the block is at rest, and returns the step after them.
template <class T>
Index replay_at_rest(T* const* blocks, Index count, const UpdateRule<T>* rules, Range steps) {
  using V = Vec<T>;
  const auto is_zero = [](V x) FASTREC_INLINE { return (Vec<Int<T>>)x == 0; };  // not -0
  const auto is_finite = [](V x) FASTREC_INLINE { return x - x == 0; };
  T *const weight = blocks[kWeight], *const exp_avg_sq = blocks[kExpAvgSq];
  if (!exp_avg_sq || blocks[kMaxExpAvgSq] || blocks[kMomentumBuffer]) return steps.begin;
  if (blocks[kExpAvg] && !all_values(blocks[kExpAvg], count, is_zero)) return steps.begin;
  if (!all_values(exp_avg_sq, count, is_finite)) return steps.begin;
  const bool weight_is_zero = all_values(weight, count, is_zero);
  Range rest{steps.begin, steps.begin};
  while (rest.end < steps.end && rules[rest.end].eps > 0 &&
         (weight_is_zero || rules[rest.end].weight_decay == 0)) {
    ++rest.end;
  }
  decay_block(exp_avg_sq, count, rules, rest,
              [](V x, const UpdateRule<T>& rule) FASTREC_INLINE { return rule.beta2 * x; });
  if (weight_is_zero) return rest.end;
  decay_block(weight, count, rules, rest, [](V x, const UpdateRule<T>& rule) FASTREC_INLINE {
    return flush_below(rule.min_weight, rule.decay_factor * x);
  });
  return rest.end;
}

// Takes these steps of Adam on some vectors from `first` on, which stay in registers meanwhile.
template <int vectors, class T>
FASTREC_NOINLINE void replay_adam(T* const* blocks, Index first, const UpdateRule<T>* rules,
                                  Range steps) {
  Vec<T> values[vectors][kTensors] = {};
  const auto for_each_vector = [&](auto body) FASTREC_INLINE {
    unroll<vectors>([&](auto i) FASTREC_INLINE {
      unroll<kExpAvgSq + 1>(
          [&](auto t) FASTREC_INLINE { body(values[i][t], blocks[t] + first + i * kLanes<T>); });
    });
  };
  for_each_vector([](Vec<T>& vector, T* place) FASTREC_INLINE { vector = load(place); });
  for (Index s = steps.begin; s < steps.end; ++s) {
    const UpdateRule<T>& rule = rules[s];
    const Stages stages = adam_stages(rule);
    const Vec<T> grad = rule.grad_sign * Vec<T>{};
    unroll<vectors>([&](auto i) FASTREC_INLINE { step_vector(rule, stages, grad, values[i]); });
  }
  for_each_vector([](Vec<T>& vector, T* place) FASTREC_INLINE { store(place, vector); });
}

// Takes these steps on the first `count` values of the blocks.
template <class T>
void replay_steps(const RowBlocks<T>& scratch, Index count, History<T> history, Range steps) {
  constexpr Index kStepsBetweenChecks = 32;  // a check for rest costs less than one step
  while (steps.size() > 0) {
    if (steps.size() >= kStepsBetweenChecks) {
      steps.begin = replay_at_rest(scratch.blocks, count, history.rules, steps);
    }
    const Range next = steps.subrange(steps.begin, kStepsBetweenChecks);
    steps.begin = next.end;
    if (!history.is_adam) {
      for (Index s = next.begin; s < next.end; ++s)
        apply_rule(history.rules[s], scratch.grad, scratch.blocks, count);
      continue;
    }
    const Index vectors = ceil_div(count, kLanes<T>), tiles = ceil_div(vectors, kReplayVectors);
    for (Range tile : Blocks{{0, vectors}, tiles == 1 ? vectors : ceil_div(vectors, tiles)}) {
      with_constant<kReplayVectors>(tile.size(), [&](auto size) {
        replay_adam<size>(scratch.blocks, tile.begin * kLanes<T>, history.rules, next);
      });
    }
  }
}

// The rows that one task brings up to date, in the order of their first skipped steps.
struct StaleRows {
  const Index* rows;
  const SortKey* keys;  // from the high bits down: first skipped step, row
  Index count;
  int row_bits;

  Index first_step(Index k) const { return keys[k] >> row_bits; }
};

// Finds those of `rows` that are behind, and marks them as up to date. A row that several tasks
// name goes to one of them, and its result does not depend on which. `rows` is overwritten.
inline StaleRows claim_stale_rows(Index* rows, Index count, const View& steps_taken, Index steps,
                                  Workspace& workspace) {
  std::int32_t* const taken = data<std::int32_t>(steps_taken);
  const int row_bits = bit_width(steps_taken.size[0]);
  // Every row is stored, but kept only if it is behind. A branch would often be mispredicted.
  Index behind = 0, seen = 0;
  for_chunks(reinterpret_cast<SortKey*>(rows), count, [&](const auto& chunk) FASTREC_INLINE {
    Index to[kChunkKeys];
    for_each_key(chunk, [&](auto i) FASTREC_INLINE {
      prefetch(taken + max(0, rows[min(seen++ + 2 * kLinesAhead, count - 1)]));
      const Index row = chunk[i];
      to[i] = behind;
      behind += (row != kEmpty) & (__atomic_load_n(taken + max(0, row), __ATOMIC_RELAXED) < steps);
    });
    for_each_key(chunk, [&](auto i) FASTREC_INLINE { rows[to[i]] = chunk[i]; });
  });
  SortKey* keys = workspace.array<SortKey>(2 * behind);
  Index claimed = 0;
  for (Index k = 0; k < behind; ++k) {
    const Index first_step = __atomic_exchange_n(taken + rows[k], steps, __ATOMIC_RELAXED);
    if (first_step < 0) throw_invalid("steps_taken", "must not be negative");
    keys[claimed] = first_step << row_bits | rows[k];
    claimed += first_step < steps;
  }
  keys = radix_sort(keys, keys + claimed, claimed, row_bits, bit_width(steps));
  for (Index k = 0; k < claimed; ++k) rows[k] = keys[k] & ((SortKey{1} << row_bits) - 1);
  return {rows, keys, claimed, row_bits};
}

template <class T>
void replay_rows(const StaleRows& stale, History<T> history, const Tensors& tensors,
                 Workspace& workspace) {
  const Index dim = tensors[kWeight].size[1], block_rows = max(1, kReplayValues<T> / dim);
  const FlushSubnormals mode;
  const RowBlocks<T> scratch(tensors, round_up(block_rows * dim, kReplayValues<T>), workspace);
  with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
    for (Range block : Blocks{{0, stale.count}, block_rows}) {
      const Index* rows = stale.rows + block.begin;
      const auto first_step = [&](Index k) {
        return k < block.size() ? stale.first_step(block.begin + k) : history.steps;
      };
      scratch.clear();  // An unused lane must be at rest.
      Range upcoming = Range{0, stale.count - block.begin}.subrange(block_rows, block_rows);
      for (Index joined = 0; joined < block.size(); upcoming = {}) {
        Range joining{joined, joined + 1};
        while (first_step(joining.end) == first_step(joined)) ++joining.end;
        scratch.template gather<lanes>(rows, joining, upcoming);
        joined = joining.end;
        replay_steps(scratch, joined * dim, history,
                     {first_step(joining.begin), first_step(joined)});
      }
      scratch.template scatter<lanes>(rows, block.size());
    }
  });
}

// Brings up to date the rows that `count` items name, each of which has `item_rows` of them.
// list_rows(items, to) writes those rows, or kEmpty.
template <class T, class ListRows>
void catch_up(Index count, Index item_rows, ListRows list_rows, History<T> history,
              const View& steps_taken, const Tensors& tensors) {
  constexpr Index kTaskRows =
      1 << 15;  // among so many, a block's rows are about equally far behind
  const Index dim = tensors[kWeight].size[1];
  const double work = count * item_rows * (kLookupCost + kMoveCost * dim * history.steps);
  const auto run_task = [&](Range items, Workspace& workspace) {
    Index* rows = workspace.array<Index>(items.size() * item_rows);
    list_rows(items, rows);
    const StaleRows stale =
        claim_stale_rows(rows, items.size() * item_rows, steps_taken, history.steps, workspace);
    replay_rows(stale, history, tensors, workspace);
  };
  parallel_for_rows(count, work, {.limit = kTaskRows / item_rows}, run_task);
}

}  // namespace
}  // namespace fastrec
