// The entries of a batch, sorted into one run for each distinct row of the table.
//
// A row's gradient is then one sum in the order of the batch: it has the same bits at any thread
// count, needs no atomics, and costs nothing for the rows that the batch does not touch.
#pragma once

#include "fields.h"
#include "sort.h"
#include "table.h"

namespace fastrec {
namespace {

// One field's sorted entries.
struct Runs {
  Column column;
  const Item* items;    // each an id, above the row of the batch, above the slot in the field
  const Index* starts;  // of each run, and then the number of items
  Index count, first_result, first_task;
  int slot_bits, entry_bits;
  bool dense;  // whether the sums go to rows of the table's own gradient

  Index size() const { return starts[count]; }
  Range run(Index number) const { return {starts[number], starts[number + 1]}; }
  Index row(Index number) const { return column.first_row + (items[starts[number]] >> entry_bits); }
  Index result(Index number) const { return dense ? row(number) : first_result + number; }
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
  // If that is None, the gradients are dense.
  SortedEntries(const Fields& fields, const View& rows)
      : fields_(fields),
        rows_(rows),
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
    if (!given(rows)) return;
    expect_contiguous("rows", rows, {max(rows.size[0], distinct_)}, DType::i64);
    for (Index field = 0, *to = data<Index>(rows); field < fields.count; ++field) {
      for (Index run = 0; run < runs_[field].count; ++run) *to++ = runs_[field].row(run);
    }
  }

  // Checks a result that is given, and clears a dense one.
  void prepare(const char* name, const View& sums, Index dim) const {
    expect_optional_result(name, sums, {given(rows_) ? rows_.size[0] : fields_.rows, dim});
    if (!given(rows_)) write_zeros(sums);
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
    Item *items = items_ + 2 * before, all_ids = 0;
    Index count = 0;
    fields_.with_ids([&](auto id_at) FASTREC_INLINE {
      const auto gather = [&](Index width) FASTREC_INLINE {
        for (Index b = 0; b < batch; ++b) {
          for (Index slot = 0; slot < width; ++slot) {
            const Index id = id_at(b, own.first_column + slot, own);
            if (width > 1 && id == kEmpty) continue;
            items[count++] = id << entry_bits | b << slot_bits | slot;
            all_ids |= id;
          }
        }
      };
      own.width == 1 ? gather(1) : gather(own.width);
    });
    Index ordered = 1;
    while (ordered < count && items[ordered - 1] < items[ordered]) ++ordered;
    if (ordered < count)
      items = radix_sort(items, items + count, count, entry_bits, bits_for(all_ids));
    Index *starts = starts_ + before + own.field, found = 0;
    Item last = ~Item{0};
    Index k = 0;
    for_batches(items, count, [&](const auto& some) FASTREC_INLINE {
      each(some, [&](auto i) FASTREC_INLINE {
        starts[found] = k++;
        found += some[i] >> entry_bits != last;
        last = some[i] >> entry_bits;
      });
    });
    starts[found] = count;
    runs = {own, items, starts, found, 0, 0, slot_bits, entry_bits, !given(rows_)};
  }

  const Fields& fields_;
  const View& rows_;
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

  // Calls body(scale) with a function from an item to its factor: a constant, where all are 1.
  template <class Body>
  FASTREC_INLINE void of(const Runs& runs, Body body) const {
    if (pitch_ == 0) return body([](Index) FASTREC_INLINE { return T{1}; });
    body([&runs, all = Block<const T>{values_, pitch_}](Index k)
             FASTREC_INLINE { return all[runs.b(k)][runs.e(k)]; });
  }

 private:
  Index pitch_;
  Buffer<T> values_;
};

// A longer running sum would drift, as when one id fills the batch.
constexpr Index kLongestRun = 128;
constexpr Index kItemsAhead = 16;  // of prefetching

// Calls add(k, sums) for each item of a run, with sums that start at zero and are then returned.
template <class Sums, class Add>
FASTREC_INLINE inline Sums sum_run(Range run, Add add) {
  const auto sum_from = [&](Index first) FASTREC_INLINE {
    Sums part{};
    for (Index k = first, end = min(first + kLongestRun, run.end); k < end; ++k) add(k, part);
    return part;
  };
  Sums total = sum_from(run.begin);
  for (Index first = run.begin + kLongestRun; __builtin_expect(first < run.end, 0);
       first += kLongestRun) {
    total += sum_from(first);
  }
  return total;
}

// Two vectors of a row, which together use up a cache line. A row's last ones overlap.
template <class T, int lanes>
struct Two {
  Vec<T, lanes> first, second;

  struct Place {
    Place(Index m, Index dim) : first(min(m, dim - lanes)), second(min(m + lanes, dim - lanes)) {}
    Index first, second;
  };

  FASTREC_INLINE static Two from(const T* row, Place at) {
    return {load<T, lanes>(row + at.first), load<T, lanes>(row + at.second)};
  }
  FASTREC_INLINE void to(T* row, Place at) const {
    store(row + at.first, first), store(row + at.second, second);
  }
  FASTREC_INLINE void operator+=(Two other) { first += other.first, second += other.second; }
  FASTREC_INLINE friend Two operator*(T scale, Two two) {
    return {scale * two.first, scale * two.second};
  }
};

// Calls fill(out) with room for row `row` of a result, and writes it there.
template <class T, class Fill>
FASTREC_INLINE inline void write_row(const View& result, Index row, T* scratch, Fill fill) {
  const Index size = width(result);
  const bool direct = result.dtype == kDType<T>;
  fill(direct ? data<T>(result) + row * size : scratch);
  if (!direct) write_run(scratch, size, result, row * size);
}

}  // namespace
}  // namespace fastrec
