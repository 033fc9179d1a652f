// The forward loop of the look-ups, which gathers each row's embeddings.
//
// It is double-buffered: while one group of the batch's rows is processed, the table rows of the
// next group are being prefetched.
#pragma once

#include "embedding/fields.h"
#include "embedding/table.h"

namespace fastrec {
namespace {

// The entries of one row of the batch, by column. An empty slot has a vector of zeros.
template <class T>
struct Entries {
  Index b;
  const T* const* vectors;
  const T* scales;
  T linear_term;  // sum_e scales[e] * linear[row[e]], or 0 without a linear table
};

template <class T>
FASTREC_INLINE inline T linear_term(const Table<T> linear, const Index* rows, const T* scales,
                                    Index count) {
  T total = 0;
  if (linear.in_place) {
    for (Index e = 0; e < count; ++e) {
      if (rows[e] != kEmpty) total += scales[e] * *linear[rows[e]];
    }
    return total;
  }
  for (Index e = 0; e < count; ++e) {
    if (rows[e] != kEmpty) total += scales[e] * linear.first_value(rows[e]);
  }
  return total;
}

// Calls body(entries, scratch) in parallel for each row of the batch, with `scratch_size` values of
// scratch. `linear_view` may be None.
template <class T, class Body>
void parallel_gather(const Fields& fields, const View& table_view, const View& linear_view,
                     Index scratch_size, Body body) {
  constexpr Index kTaskEntries = 4096;  // enough to pay for a task's first group, which must wait
  const Index columns = fields.columns, dim = table_view.size[1];
  const Index row_lines = columns * max(1, dim * table_view.item_bytes / kLineBytes);
  const Index group_rows = min(ceil_div(kLinesAhead, row_lines), max(fields.batch, 1));
  const Index group_size = group_rows * columns;
  const double work = fields.batch * columns * (kLookupCost + kMoveCost * dim);
  const auto run_task = [&](Range task_rows, Workspace& workspace) {
    const Table<T> table(table_view), linear(linear_view);
    const bool has_linear = given(linear_view);
    // These three hold two groups of entries, one in each half.
    Index* table_rows = workspace.array<Index>(2 * group_size);
    const T** vectors = workspace.array<const T*>(2 * group_size);
    T* scales = workspace.array<T>(2 * group_size);
    T* zeros = workspace.array<T>(dim);
    const Block<T> copies = workspace.matrix<T>(table.in_place ? 0 : columns, dim);
    T* scratch = workspace.array<T>(scratch_size);
    for (Index k = 0; k < 2 * group_size; ++k) scales[k] = 1;
    fill_zero(zeros, dim);
    const auto prefetch_group = [&](Index first_row, Index half) FASTREC_INLINE {
      const Range rows = task_rows.subrange(first_row, group_rows);
      fields.resolve(rows, table_rows + half, scales + half);
      const Index* row = table_rows + half;
      const Index count = rows.size() * columns;
      const T** to = vectors + half;
      for (Index k = 0; k < count; ++k) {
        table.prefetch_row(row[k]);
        to[k] = table[row[k]];
      }
      if (!has_linear) return;
      for (Index k = 0; k < count; ++k) prefetch(linear[row[k]]);
    };
    Index half = 0;  // the offset of the current group: 0 or group_size
    prefetch_group(task_rows.begin, half);
    for (Range rows : Blocks{task_rows, group_rows}) {
      if (rows.end < task_rows.end) prefetch_group(rows.end, group_size - half);
      for (Index b = rows.begin, k = half; b < rows.end; ++b, k += columns) {
        if (fields.multi_valued() || !table.in_place) {
          for (Index e = 0; e < columns; ++e) {
            const Index row = table_rows[k + e];
            vectors[k + e] = row == kEmpty ? zeros : table.input_row(row, copies[e]);
          }
        }
        const T linear_sum =
            has_linear ? linear_term<T>(linear, table_rows + k, scales + k, columns) : 0;
        body(Entries<T>{b, vectors + k, scales + k, linear_sum}, scratch);
      }
      half = group_size - half;
    }
  };
  parallel_for_rows(fields.batch, work, {.limit = kTaskEntries / columns, .multiple = group_rows},
                    run_task);
}

}  // namespace
}  // namespace fastrec
