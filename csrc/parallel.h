// Sharing work among torch's threads, and scratch memory.
#pragma once

#include "runtime.h"
#include "simd.h"

namespace fastrec {
namespace {

template <class T>
class Buffer {
 public:
  explicit Buffer(Index count) : data_(static_cast<T*>(allocate(count * sizeof(T)))) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { release(data_); }
  operator T*() const { return data_; }

 private:
  T* data_;
};

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
  // Up to `most` items from `first` on.
  Range from(Index first, Index most) const { return {first, min(first + most, end)}; }
};

// Part `part` of `parts` nearly equal ones, cut at multiples of `step`.
inline Range share(Index count, Index part, Index parts, Index step = 1) {
  const Index steps = ceil_div(count, step);
  return {min(steps * part / parts * step, count), min(steps * (part + 1) / parts * step, count)};
}

// About 4 microseconds of multiply-adds, which is what waking a thread must earn back.
constexpr double kWorkPerThread = 16384 * kLanes<float>;
// Moving a value through memory takes about as long as this many multiply-adds.
constexpr double kMoveCost = kLanes<float>;

inline Index workers_for(double work, Index most) {
  if (work < 2 * kWorkPerThread || most < 2) return 1;
  return min(min(thread_count(), most), static_cast<Index>(work / kWorkPerThread));
}

// Calls body(worker) once for each worker. With `share`, the split depends on the thread count
// alone, so sums over it give the same bits on every run.
template <class Body>
void parallel(Index workers, Body body) {
  run_workers(
      workers, [](Index worker, void* context) { (*static_cast<Body*>(context))(worker); }, &body);
}

// Hands out task numbers as workers become free, for work whose result does not depend on who
// does it. A core that is slowed by a neighbour then holds nobody up.
class Tasks {
 public:
  explicit Tasks(Index count) : count_(count) {}
  bool take(Index& task) {
    task = __atomic_fetch_add(&next_, 1, __ATOMIC_RELAXED);
    return task < count_;
  }

 private:
  alignas(kLineBytes) Index next_ = 0;
  Index count_;
};

// Calls body(task, scratch) for every task, with `scratch_size` values that are the worker's own.
template <class T, class Body>
void for_tasks(Index count, double work, Index scratch_size, Body body) {
  Tasks tasks(count);
  parallel(workers_for(work, count), [&](Index) {
    const Buffer<T> scratch(scratch_size);
    for (Index task; tasks.take(task);) body(task, static_cast<T*>(scratch));
  });
}

// The size of blocks that cut `count` items evenly among `workers`: a multiple of `step`, and no
// more than `most` rounded up to one.
inline Index block_size(Index count, Index workers, Index most, Index step = 1) {
  const Index blocks = round_up(max(1, ceil_div(count, max(1, most))), workers);
  return round_up(max(1, ceil_div(count, blocks)), step);
}

// Into how many parts, summed apart, to cut a sum of `terms`: one for each worker, and more where
// a running sum would be long enough to drift.
inline Index parts_for(Index terms, Index workers) {
  constexpr Index kLongestSum = 8192;
  return round_up(ceil_div(terms, kLongestSum), workers);
}

// Adds the later of `parts` arrays, which lie `pitch` apart, onto the first, in a fixed order.
template <class T>
void add_parts(T* first, Index count, Index parts, Index pitch) {
  for (Index part = 1; part < parts; ++part) {
    for (Index i = 0; i < count; ++i) first[i] += first[part * pitch + i];
  }
}

}  // namespace
}  // namespace fastrec
