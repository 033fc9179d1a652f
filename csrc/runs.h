// The entries of a batch, sorted into one run for each distinct row of the table.
//
// A row's gradient is then one sum in the order of the batch: it has the same bits at any thread
// count, needs no atomics, and costs nothing for the rows that the batch does not touch.
#pragma once

#include "fields.h"
#include "strips.h"

namespace fastrec {
namespace {

using Item = std::uint64_t;  // an id, above the row of the batch, above the slot in the field

inline int bits_for(Item largest) { return largest ? 64 - __builtin_clzll(largest) : 0; }

// Sorts stably by the `bits` bits from `shift` up, and returns whichever array has the result.
inline Item* radix_sort(Item* items, Item* spare, Index count, int shift, int bits) {
  constexpr int kMostBits = 11;  // 2,048 counters and their open lines stay in the first cache
  constexpr Index kFewItems = 24;
  if (count <= kFewItems) {
    for (Index i = 1; i < count; ++i) {
      const Item item = items[i];
      Index at = i;
      for (; at > 0 && items[at - 1] > item; --at) items[at] = items[at - 1];
      items[at] = item;
    }
    return items;
  }
  for (Index passes = ceil_div(bits, min(kMostBits, bits_for(count))); passes > 0; --passes) {
    const Index digit_bits = ceil_div(bits, passes), mask = (Index{1} << digit_bits) - 1;
    Index places[1 << kMostBits];
    clear(places, mask + 1);
    for (Index i = 0; i < count; ++i) ++places[items[i] >> shift & mask];
    for (Index digit = 0, total = 0; digit <= mask; ++digit) {
      const Index own = places[digit];
      places[digit] = total, total += own;
    }
    for (Index i = 0; i < count; ++i) spare[places[items[i] >> shift & mask]++] = items[i];
    Item* const sorted = spare;
    spare = items, items = sorted, shift += digit_bits, bits -= digit_bits;
  }
  return items;
}

// One field's sorted entries.
struct Runs {
  Column column;
  const Item* items;
  const Index* starts;  // of each run, and then the number of items
  Index count, first_result, first_task;
  int slot_bits, entry_bits;

  Index size() const { return starts[count]; }
  Range run(Index number) const { return {starts[number], starts[number + 1]}; }
  Index row(Index number) const { return column.first_row + (items[starts[number]] >> entry_bits); }
  Index b(Index k) const { return (items[k] & ((Item{1} << entry_bits) - 1)) >> slot_bits; }
  Index e(Index k) const { return column.first_column + (items[k] & ((Item{1} << slot_bits) - 1)); }

  // The first run that starts at item `k` or later.
  Index first_from(Index k) const {
    Index low = 0;
    for (Index high = count; low < high;) {
      const Index middle = (low + high) / 2;
      starts[middle] < k ? low = middle + 1 : high = middle;
    }
    return low;
  }
};

class SortedEntries {
 public:
  // Writes the distinct rows, ascending, to the start of `rows`, which must have room for them.
  SortedEntries(const Fields& fields, const View& rows)
      : fields_(fields),
        items_(2 * fields.batch * fields.columns),
        starts_(fields.batch * fields.columns + fields.count),
        runs_(fields.count) {
    for (Index e = 0; e < fields.columns; e += fields.column[e].width) {
      runs_[fields.column[e].field].column = fields.column[e];
    }
    Tasks tasks(fields.count);
    parallel(workers_for(fields.batch * fields.columns * kLookupCost, fields.count), [&](Index) {
      for (Index field; tasks.take(field);) sort(runs_[field]);
    });
    for (Index field = 0; field < fields.count; ++field) {
      Runs& runs = runs_[field];
      runs.first_result = distinct_, runs.first_task = tasks_;
      distinct_ += runs.count, tasks_ += ceil_div(runs.size(), kTaskItems);
    }
    expect_contiguous("rows", rows, {max(rows.size[0], distinct_)}, DType::i64);
    for (Index field = 0, *to = data<Index>(rows); field < fields.count; ++field) {
      for (Index run = 0; run < runs_[field].count; ++run) *to++ = runs_[field].row(run);
    }
  }

  Index distinct() const { return distinct_; }

  // Calls body(a field's runs, some of their numbers, scratch) in parallel, once for each run.
  template <class T, class Body>
  void for_runs(double work_per_item, Index scratch_size, Body body) const {
    const double work = work_per_item * fields_.batch * fields_.columns;
    for_tasks<T>(tasks_, work, scratch_size, [&](Index task, T* scratch) {
      Index field = 0;
      for (Index step = Index{1} << bits_for(fields_.count); step > 0; step /= 2) {
        if (field + step < fields_.count && runs_[field + step].first_task <= task) field += step;
      }
      const Runs runs = runs_[field];
      const Index first = (task - runs.first_task) * kTaskItems;
      body(runs, Range{runs.first_from(first), runs.first_from(first + kTaskItems)}, scratch);
    });
  }

 private:
  static constexpr Index kTaskItems = 4096;

  void sort(Runs& runs) const {
    const Column own = runs.column;
    const Index batch = fields_.batch, before = batch * own.first_column;
    const int slot_bits = bits_for(own.width - 1);
    const int entry_bits = slot_bits + bits_for(max(batch, 1) - 1);
    if (entry_bits + bits_for(own.size) > 63) refuse("ids", "has too many rows for its fields");
    Item *items = items_ + 2 * before, all_ids = 0, last = 0;
    Index count = 0;
    bool ascending = true;
    fields_.with_ids([&](auto id_at) FASTREC_INLINE {
      for (Index b = 0; b < batch; ++b) {
        for (Index slot = 0; slot < own.width; ++slot) {
          const Index id = id_at(b, own.first_column + slot, own);
          if (id == kEmpty) continue;
          const Item item = id << entry_bits | b << slot_bits | slot;
          ascending &= last <= item, all_ids |= id;
          items[count++] = last = item;
        }
      }
    });
    if (!ascending) items = radix_sort(items, items + count, count, entry_bits, bits_for(all_ids));
    Index *starts = starts_ + before + own.field, found = 0;
    last = ~Item{0};
    for (Index k = 0; k < count; ++k) {
      starts[found] = k;
      found += items[k] >> entry_bits != last;
      last = items[k] >> entry_bits;
    }
    starts[found] = count;
    runs = {own, items, starts, found, 0, 0, slot_bits, entry_bits};
  }

  const Fields& fields_;
  Buffer<Item> items_;
  Buffer<Index> starts_;
  Buffer<Runs> runs_;
  Index distinct_ = 0, tasks_ = 0;
};

// Every entry's factor, [B, E]; or 1 for all, without the memory.
template <class T>
class Scales {
 public:
  explicit Scales(const Fields& fields)
      : pitch_(fields.scaled() ? fields.columns : 0),
        values_(max(fields.batch * pitch_, fields.columns)) {
    for (Index e = 0; e < fields.columns; ++e) values_[e] = 1;
    if (!fields.scaled()) return;
    constexpr Index kRows = 64;
    const double work = kLookupCost * fields.batch * pitch_;
    for_tasks<Index>(ceil_div(fields.batch, kRows), work, kRows * pitch_,
                     [&](Index task, Index* rows) {
                       const Range own = Range{0, fields.batch}.from(task * kRows, kRows);
                       fields.resolve(own, rows, values_ + own.begin * pitch_);
                     });
  }

  const T* operator[](Index b) const { return values_ + b * pitch_; }

 private:
  Index pitch_;
  Buffer<T> values_;
};

// A longer running sum would drift, as when one id fills the batch.
constexpr Index kLongestRun = 128;
constexpr Index kItemsAhead = 16;  // of prefetching

// Calls add(k, sums) for each item of a run, with `count` sums that start at zero.
template <int count, class V, class Add>
FASTREC_INLINE inline void sum_run(Range run, V (&total)[count], Add add) {
  for (Index first = run.begin; first < run.end; first += kLongestRun) {
    V part[count] = {};
    for (Index k = first, end = min(first + kLongestRun, run.end); k < end; ++k) add(k, part);
    unroll<count>([&](auto i) FASTREC_INLINE { total[i] += part[i]; });
  }
}

// out[m] = sum over the run of term(k, m), for vectors of `lanes` values; `fetch(k)` comes first.
// Two vectors at a time use up a cache line, and the last ones overlap.
template <int lanes, class T, class Fetch, class Term>
FASTREC_INLINE inline void sum_vectors(const Runs& runs, Index number, Index dim, T* out,
                                       Fetch fetch, Term term) {
  const Index last = runs.size() - 1;
  for (Index m = 0; m < dim; m += 2 * lanes) {
    const Index at[2] = {min(m, dim - lanes), min(m + lanes, dim - lanes)};
    Vec<T, lanes> total[2] = {};
    sum_run(runs.run(number), total, [&](Index k, auto& sums) FASTREC_INLINE {
      if (m == 0) fetch(min(k + kItemsAhead, last));
      unroll<2>([&](auto i) FASTREC_INLINE { sums[i] += term(k, at[i]); });
    });
    unroll<2>([&](auto i) FASTREC_INLINE { store(out + at[i], total[i]); });
  }
}

// Calls fill(out) with room for row `row` of a result, and writes it there.
template <class T, class Fill>
FASTREC_INLINE inline void write_row(const View& result, Index row, T* scratch, Fill fill) {
  const Index size = width(result);
  const bool direct = result.dtype == kDType<T>;
  fill(direct ? data<T>(result) + row * size : scratch);
  if (!direct) write_run(scratch, size, result, row * size);
}

// The gradient of `linear_term`, for some runs.
template <class T>
void sum_linear(const Runs& runs, Range numbers, const T* grad, const Scales<T>& scales,
                const View& sums) {
  for (Index number = numbers.begin; given(sums) && number < numbers.end; ++number) {
    T total[1] = {};
    sum_run(runs.run(number), total, [&](Index k, auto& sum) FASTREC_INLINE {
      sum[0] += grad[runs.b(k)] * scales[runs.b(k)][runs.e(k)];
    });
    write_run(total, 1, sums, runs.first_result + number);
  }
}

}  // namespace
}  // namespace fastrec
