// Parallel loops on torch's threads.
//
// `work` is always the cost of the whole loop, counted in multiply-adds. It decides how many
// threads are worth waking.
#pragma once

#include "core/workspace.h"
#include "runtime/threads.h"

namespace fastrec {
namespace {

// About 4 microseconds of multiply-adds, which is what it costs to wake a thread.
constexpr double kWorkPerThread = 16384 * kLanes<float>;
// Moving a value through memory takes about as long as this many multiply-adds.
constexpr double kMoveCost = kLanes<float>;

// Returns how many workers this much work can keep busy, up to `limit`.
inline Index worker_count(double work, Index limit) {
  if (work < 2 * kWorkPerThread || limit < 2) return 1;
  return min(min(thread_count(), limit), static_cast<Index>(work / kWorkPerThread));
}

// Returns part `part` of [0, count), cut into `parts` nearly equal ones at multiples of `multiple`.
inline Range even_part(Index count, Index part, Index parts, Index multiple = 1) {
  const Index steps = ceil_div(count, multiple);
  return {min(steps * part / parts * multiple, count),
          min(steps * (part + 1) / parts * multiple, count)};
}

// A block's size is a multiple of `multiple`, and at most `limit` rounded up to such a multiple.
struct BlockLimits {
  Index limit, multiple = 1;
};

// Returns a block size that cuts `count` items evenly among `workers`.
inline Index balanced_block_size(Index count, Index workers, BlockLimits limits) {
  const Index blocks = round_up(max(1, ceil_div(count, max(1, limits.limit))), workers);
  return round_up(max(1, ceil_div(count, blocks)), limits.multiple);
}

// Calls body(worker) in parallel, once for each worker. There may be more workers than threads.
template <class Body>
void parallel_workers(Index workers, Body body) {
  run_workers(
      workers, [](Index worker, void* context) { (*static_cast<Body*>(context))(worker); }, &body);
}

// Calls body(task, workspace) for each task below `tasks`. Scheduling is dynamic, so that a core
// which is slowed by a neighbour delays no other. The result must not depend on who runs a task.
template <class Body>
void parallel_for(Index tasks, double work, Body body) {
  struct alignas(kLineBytes) {
    Index next = 0;
  } counter;
  parallel_workers(worker_count(work, tasks), [&](Index) {
    Workspace workspace;
    while (true) {
      const Index task = __atomic_fetch_add(&counter.next, 1, __ATOMIC_RELAXED);
      if (task >= tasks) break;
      body(task, workspace);
      workspace.reset();
    }
  });
}

// Calls body(task, next, workspace) as `parallel_for` does. `next` is the task that the same worker
// will run afterwards, so that its data can be prefetched, or `tasks` if that is not known yet.
template <class Body>
void parallel_for_with_next(Index tasks, double work, Body body) {
  const Index workers = worker_count(work, tasks);
  alignas(kLineBytes) Index counter = 0;
  const auto claim = [&] { return min(__atomic_fetch_add(&counter, 1, __ATOMIC_RELAXED), tasks); };
  parallel_workers(workers, [&](Index) {
    Workspace workspace;
    for (Index task = claim(); task < tasks;) {
      // Near the end, a task that was claimed early could leave another worker idle.
      const bool looks_ahead = task + 2 * workers - 1 < tasks;
      const Index next = looks_ahead ? claim() : tasks;
      body(task, next, workspace);
      workspace.reset();
      task = looks_ahead ? next : claim();
    }
  });
}

// Calls body(block, workspace) in parallel for the blocks of `size` indices that cover [0, count).
template <class Body>
void parallel_for_blocks(Index count, double work, Index size, Body body) {
  parallel_for(ceil_div(count, size), work, [&](Index task, Workspace& workspace) {
    body(Range{0, count}.subrange(task * size, size), workspace);
  });
}

// Calls body(rows, workspace) in parallel for blocks of rows, sized to balance the workers.
template <class Body>
void parallel_for_rows(Index rows, double work, BlockLimits limits, Body body) {
  parallel_for_blocks(rows, work, balanced_block_size(rows, worker_count(work, rows), limits),
                      body);
}

// Calls body(part, range, workspace) in parallel for `parts` even parts of [0, count). The split is
// static, so a sum over it gives the same bits on every run with the same number of threads.
template <class Body>
void parallel_for_parts(Index count, Index parts, Index multiple, Body body) {
  parallel_workers(parts, [&](Index part) {
    Workspace workspace;
    body(part, even_part(count, part, parts, multiple), workspace);
  });
}

}  // namespace
}  // namespace fastrec
