// The forward pass over a batch of ids: each row's vectors, fetched ahead of their use.
#pragma once

#include "fields.h"
#include "table.h"

namespace fastrec {
namespace {

// One row of the batch, looked up. An empty slot has a vector of zeros.
template <class T>
struct Entries {
  Index b;
  const T* const* vectors;
  const T* scales;
  T linear;  // the sum of scale[e] * linear[row[e]], or 0 without that table
};

template <class T>
FASTREC_INLINE inline T linear_term(const Table<T> linear, const Index* rows, const T* scales,
                                    Index count) {
  T total = 0;
  if (linear.direct) {
    for (Index e = 0; e < count; ++e) {
      if (rows[e] != kEmpty) total += scales[e] * *linear[rows[e]];
    }
    return total;
  }
  for (Index e = 0; e < count; ++e) {
    if (rows[e] != kEmpty) total += scales[e] * linear.first(rows[e]);
  }
  return total;
}

// Calls body(entries, scratch) in parallel for each row of the batch. While one group of rows is
// worked on, the tables' rows for the next are on their way.
template <class T, class Body>
void for_entries(const Fields& fields, const View& table_view, const View& linear_view,
                 Index scratch_size, Body body) {
  constexpr Index kLinesAhead = 32;  // more than the cache misses that a core can have open
  constexpr Index kTaskEntries = 4096;
  const Index columns = fields.columns, dim = table_view.size[1];
  const Index lines = columns * max(1, dim * table_view.item_bytes / kLineBytes);
  const Index group = min(ceil_div(kLinesAhead, lines), max(fields.batch, 1));
  const double work = fields.batch * columns * (kLookupCost + kMoveCost * dim);
  const Index workers = workers_for(work, fields.batch), size = group * columns;
  const Index span = block_size(fields.batch, workers, kTaskEntries / columns, group);
  Tasks tasks(ceil_div(fields.batch, span));
  parallel(workers, [&](Index) {
    const Table<T> table(table_view), linear(linear_view);
    const bool weighted = given(linear_view);
    const Buffer<Index> found(2 * size);
    const Buffer<const T*> vectors(2 * size);
    const Buffer<T> memory(scratch_size + 2 * size + (table.direct ? 1 : columns + 1) * dim);
    T *scales = memory + scratch_size, *zeros = scales + 2 * size, *copies = zeros + dim;
    for (Index k = 0; k < 2 * size; ++k) scales[k] = 1;
    clear(zeros, dim);
    const auto fetch = [&](Range rows, Index half) FASTREC_INLINE {
      fields.resolve(rows, found + half, scales + half);
      const Index *row = found + half, count = rows.size() * columns;
      const T** to = vectors + half;
      for (Index k = 0; k < count; ++k) table.prefetch(row[k]), to[k] = table[row[k]];
      for (Index k = 0; weighted && k < count; ++k) __builtin_prefetch(linear[row[k]]);
    };
    for (Index task; tasks.take(task);) {
      const Range own = Range{0, fields.batch}.from(task * span, span);
      fetch(own.from(own.begin, group), 0);
      for (Index first = own.begin, half = 0; first < own.end; first += group, half = size - half) {
        if (first + group < own.end) fetch(own.from(first + group, group), size - half);
        for (Index b = first, k = half; b < min(first + group, own.end); ++b, k += columns) {
          for (Index e = 0; (fields.wide() || !table.direct) && e < columns; ++e) {
            vectors[k + e] =
                found[k + e] == kEmpty ? zeros : table.borrow(found[k + e], copies + e * dim);
          }
          const T single = weighted ? linear_term<T>(linear, found + k, scales + k, columns) : 0;
          body(Entries<T>{b, vectors + k, scales + k, single}, static_cast<T*>(memory));
        }
      }
    }
  });
}

}  // namespace
}  // namespace fastrec
