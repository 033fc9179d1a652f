// A batch of ids [B, E], checked and turned into rows of the table that all fields share.
// A field has one column, or several; in the second case the id -1 is an empty slot.
#pragma once

#include "block.h"
#include "distinct.h"

namespace fastrec {
namespace {

// One row of the layout [E, 5] that fastrec/ops/_fields.py makes.
struct Column {
  Index first_row, size, field, first_column, width;  // all of the column's field
};

constexpr Index kEmpty = -1;

class Fields {
 public:
  Fields(const View& ids, const View& values, const View& layout, bool mean, Index table_rows)
      : batch(ids.size[0]),
        columns(ids.size[1]),
        column(data<const Column>(layout)),
        ids_(ids),
        values_(values),
        mean_(mean) {
    expect_ids("ids", ids, {batch, columns});
    if (given(values)) expect_floats("values", values, {batch, columns});
    expect_contiguous("layout", layout, {columns, 5}, DType::i64);
    count = columns ? column[columns - 1].field + 1 : 0;
    if (columns && column[columns - 1].first_row + column[columns - 1].size != table_rows) {
      refuse("table", "does not have a row for each id of each field");
    }
  }

  const Index batch, columns;
  const Column* const column;
  Index count;  // of fields

  bool scaled() const { return given(values_) || (mean_ && count < columns); }

  // Calls body(id) with a function from (row of the batch, column) to a checked id or kEmpty.
  template <class Body>
  FASTREC_INLINE void with_ids(Body body) const {
    const auto typed = [&](const auto* ids) FASTREC_INLINE {
      body([ids, down = ids_.stride[0], across = ids_.stride[1]](Index b, Index e,
                                                                 const Column& own) FASTREC_INLINE {
        const Index id = ids[b * down + e * across];
        if (__builtin_expect(std::uint64_t(id) >= std::uint64_t(own.size), 0)) {
          if (id != kEmpty || own.width == 1) refuse_id(own.field, own.size, id, b);
        }
        return id;
      });
    };
    ids_.dtype == DType::i64 ? typed(data<std::int64_t>(ids_)) : typed(data<std::int32_t>(ids_));
  }

  // For each entry of these rows, [rows, E]: its row of the table or kEmpty, and its factor.
  // Factors are left alone unless `scaled`.
  template <class T>
  void resolve(Range rows, Index* found, T* scales) const {
    with_ids([&](auto id_at) FASTREC_INLINE {
      Index* to = found;
      for (Index b = rows.begin; b < rows.end; ++b) {
        for (Index e = 0, end = columns; e < end; ++e) {
          const Index id = id_at(b, e, column[e]);
          *to++ = id == kEmpty ? id : id + column[e].first_row;
        }
      }
    });
    if (!scaled()) return;
    const Index entries = rows.size() * columns;
    if (given(values_)) read(values_, rows, {0, columns}, Block<T>{scales, columns});
    for (Index k = 0; k < entries; ++k) {
      scales[k] = found[k] == kEmpty ? 0 : given(values_) ? scales[k] : 1;
    }
    for (Index k = 0; mean_ && count < columns && k < entries;) {
      const Index end = k + column[k % columns].width;
      Index filled = 0;
      for (Index i = k; i < end; ++i) filled += found[i] != kEmpty;
      for (; k < end; ++k) scales[k] /= max(filled, 1);
    }
  }

 private:
  const View &ids_, &values_;
  const bool mean_;
};

// Starts fetching `bytes` bytes, which need not be valid memory.
FASTREC_INLINE inline void prefetch_bytes(const void* from, Index bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(from);
  for (Index at = 0; at < bytes - 1; at += kLineBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + at));
  }
  __builtin_prefetch(reinterpret_cast<const void*>(start + bytes - 1));
}

// The rows of a table [rows, M] of any dtype and strides.
class Table {
 public:
  explicit Table(const View& table)
      : view(table),
        dim(table.size[1]),
        start_(reinterpret_cast<std::uintptr_t>(table.data)),
        pitch_(table.stride[0] * table.item_bytes),
        bytes_((table.stride[1] == 1 ? dim : 1) * table.item_bytes) {}

  const View view;
  const Index dim;

  FASTREC_INLINE void prefetch(Index row) const {
    prefetch_bytes(reinterpret_cast<const void*>(start_ + row * pitch_), bytes_);
  }

  template <class T>
  FASTREC_INLINE void read(Index row, T* to) const {
    read_run(view, row * view.stride[0], dim == 1 ? 1 : view.stride[1], dim, to);
  }

  // The row where it lies if it can be used so, or else a copy in `scratch`.
  template <class T>
  FASTREC_INLINE const T* borrow(Index row, T* scratch) const {
    if (view.dtype == kDType<T> && (view.stride[1] == 1 || dim == 1)) {
      return data<T>(view) + row * view.stride[0];
    }
    read(row, scratch);
    return scratch;
  }

 private:
  const std::uintptr_t start_;
  const Index pitch_, bytes_;
};

// One row of the batch, looked up. An empty slot has a vector of zeros.
template <class T>
struct Entries {
  Index b;
  const Index* rows;
  const T* const* vectors;
  const T* scales;
};

// A look-up costs about as long as this many multiply-adds, whatever the length of its row.
constexpr double kLookupCost = 16 * kMoveCost;

// Calls body(entries, scratch) in parallel for each row of the batch. While one group of rows is
// worked on, the table's rows for the next are on their way; so are those of `linear`, if given.
template <class T, class Body>
void for_entries(const Fields& fields, const View& table_view, const View& linear_view,
                 Index scratch_size, Body body) {
  constexpr Index kLinesAhead = 64;  // a few times the cache misses that a core can have open
  constexpr Index kTaskEntries = 4096;
  const Table table(table_view), linear(linear_view);
  const Index columns = fields.columns, dim = table.dim;
  const Index lines = columns * max(1, dim * table_view.item_bytes / kLineBytes);
  const Index group = min(ceil_div(kLinesAhead, lines), max(fields.batch, 1));
  const double work = fields.batch * columns * (kLookupCost + kMoveCost * dim);
  const Index workers = workers_for(work, fields.batch), size = group * columns;
  const Index span = block_size(fields.batch, workers, kTaskEntries / columns, group);
  Tasks tasks(ceil_div(fields.batch, span));
  parallel(workers, [&](Index) {
    const Buffer<Index> found(2 * size);
    const Buffer<const T*> vectors(columns);
    const Buffer<T> memory(scratch_size + 2 * size + (columns + 1) * dim);
    T *scales = memory + scratch_size, *zeros = scales + 2 * size, *copies = zeros + dim;
    for (Index k = 0; k < 2 * size; ++k) scales[k] = 1;
    clear(zeros, dim);
    for (Index task; tasks.take(task);) {
      const Range own = Range{0, fields.batch}.from(task * span, span);
      const auto fetch = [&](Index first, Index half) {
        const Range rows = own.from(min(first, own.end), group);
        fields.resolve(rows, found + half, scales + half);
        for (Index k = 0; k < rows.size() * columns; ++k) {
          table.prefetch(found[half + k]);
          if (given(linear_view)) linear.prefetch(found[half + k]);
        }
      };
      fetch(own.begin, 0);
      for (Index first = own.begin, half = 0; first < own.end; first += group, half = size - half) {
        fetch(first + group, size - half);
        for (Index b = first, k = half; b < min(first + group, own.end); ++b, k += columns) {
          for (Index e = 0; e < columns; ++e) {
            vectors[e] =
                found[k + e] == kEmpty ? zeros : table.borrow(found[k + e], copies + e * dim);
          }
          body(Entries<T>{b, found + k, vectors, scales + k}, static_cast<T*>(memory));
        }
      }
    }
  });
}

// sum_e scale[e] * linear[row[e]], or 0 without `linear`.
template <class T>
T linear_term(const Entries<T>& entries, Index columns, const View& linear) {
  if (!given(linear)) return 0;
  const Table weights(linear);
  T total = 0, copy;
  for (Index e = 0; e < columns; ++e) {
    if (entries.rows[e] != kEmpty)
      total += entries.scales[e] * *weights.borrow(entries.rows[e], &copy);
  }
  return total;
}

}  // namespace
}  // namespace fastrec
