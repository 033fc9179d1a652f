// out[b, i, :] = sum over field i's columns e of scale[b, e] * table[row[b, e], :]
// ids is [B, E], table is [V, M] and out is [B, N, M].
//
// The table is far larger than the cache, so both passes are arranged around prefetching. The
// backward pass is a segment sum (embedding/segments.h). The forward pass has two routes:
//   copy   Copies rows as bytes, of any dtype. It needs one id for each field, and no scales.
//   pool   Gathers, scales and sums the rows (embedding/gather.h).
#include "embedding/gather.h"
#include "embedding/segment_sum.h"

namespace fastrec {
namespace {

bool can_copy(const Fields& fields, const View& table, const View& out) {
  const bool same_bytes = out.dtype == table.dtype && (table.stride[1] == 1 || table.size[1] == 1);
  return same_bytes && !fields.scaled() && !fields.multi_valued();
}

Route choose_route(const Fields& fields, const View& table, const View& out) {
  return can_copy(fields, table, out) ? Route::copy : Route::pool;
}

void copy_forward(const Fields& fields, const View& table_view, const View& out) {
  constexpr Index kTaskEntries = 2048;  // their table rows are resolved first, and stay in L1
  const Index row_bytes = table_view.size[1] * table_view.item_bytes, columns = fields.columns;
  const Index rows_ahead = max(2, kLinesAhead / ceil_div(row_bytes, kLineBytes));
  // kMoveCost is for a value of 4 bytes, and a plain copy counts as half of a pooled look-up.
  const double work = fields.batch * columns * (kLookupCost + kMoveCost * row_bytes / 4) / 2;
  with_widest_vector<kVectorBytes>(row_bytes, [&](auto vector_bytes) {
    const auto run_task = [&](Range rows, Workspace& workspace) {
      const Table<float> table(table_view);  // used for addresses only
      // A store through `char*` could alias the captured sizes, so local copies are used.
      const Index count = rows.size() * columns, bytes = row_bytes, ahead = min(rows_ahead, count);
      Index* table_rows = workspace.array<Index>(count);
      fields.resolve<float>(rows, table_rows, nullptr);
      for (Index k = 0; k < ahead; ++k) table.prefetch_row(table_rows[k]);
      char* to = out.data + rows.begin * columns * bytes;
      for (Index k = 0; k < count; ++k, to += bytes) {
        if (k + ahead < count) table.prefetch_row(table_rows[k + ahead]);
        const char* from = reinterpret_cast<const char*>(table[table_rows[k]]);
        for (Index at = 0; at < bytes - vector_bytes; at += vector_bytes) {
          std::memcpy(to + at, from + at, vector_bytes);
        }
        // The last vector ends with the row, and may overlap the one before it.
        std::memcpy(to + bytes - vector_bytes, from + bytes - vector_bytes, vector_bytes);
      }
    };
    parallel_for_rows(fields.batch, work, {.limit = kTaskEntries / columns}, run_task);
  });
}

template <int lanes, class T>
FASTREC_INLINE inline void pool_row(const Entries<T>& entries, const Fields& fields, Index dim,
                                    T* out) {
  for (Index first = 0; first < fields.columns; out += dim) {
    const Index end = first + fields.layout[first].width;
    for (Index m = 0; m < dim; m += lanes) {
      const Index at = min(m, dim - lanes);  // the last vector may overlap the one before it
      Vec<T, lanes> sum{};
      for (Index e = first; e < end; ++e) {
        sum += entries.scales[e] * load<T, lanes>(entries.vectors[e] + at);
      }
      store(out + at, sum);
    }
    first = end;
  }
}

template <class T>
void pool_forward(const Fields& fields, const View& table, const View& out) {
  const Index dim = table.size[1];
  with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
    const auto run_row = [&](const Entries<T>& entries, T* scratch) {
      write_row(out, entries.b, scratch,
                [&](T* to) FASTREC_INLINE { pool_row<lanes>(entries, fields, dim, to); });
    };
    parallel_gather<T>(fields, table, kNone, row_size(out), run_row);
  });
}

// grad_table[row] = sum over the row's entries k of scale(k) * grad[b(k)], for a range of segments.
// `grad` [B, M] belongs to the segments' field. The arguments are copies, which stay in registers.
template <int lanes, class T, class ScaleOf>
FASTREC_NOINLINE void sum_segments(const Segments segments, Range range, Block<const T> grad,
                                   ScaleOf scale_of, const View grad_table, T* scratch) {
  using Pair = VectorPair<T, lanes>;
  const Index dim = grad_table.size[1], last = segments.entry_count() - 1;
  for (Index s = range.begin; s < range.end; ++s) {
    write_row(grad_table, segments.grad_row(s), scratch, [&](T* to) FASTREC_INLINE {
      for (Index m = 0; m < dim; m += 2 * lanes) {
        const typename Pair::Offsets at(m, dim);
        // If `total` were const, GCC would keep it on the stack throughout the sum.
        Pair total = segment_sum<Pair>(segments.entries(s), [&](Index k, Pair& sum) FASTREC_INLINE {
          if (m == 0) {  // a whole row is prefetched, so once for each entry is enough
            prefetch_bytes(grad[segments.batch_row(min(k + kEntriesAhead, last))], dim * sizeof(T));
          }
          sum += scale_of(k) * Pair::load_from(grad[segments.batch_row(k)], at);
        });
        total.store_to(to, at);
      }
    });
  }
}

template <class T>
void backward(const Fields& fields, const SortedEntries& sorted, const View& grad_out,
              const View& grad_table) {
  const Index dim = grad_out.size[2];
  const bool in_place = grad_out.dtype == kDType<T> && (grad_out.stride[2] == 1 || dim == 1);
  const Buffer<T> converted(in_place ? 0 : fields.batch * row_size(grad_out));
  if (!in_place) read_all<T>(grad_out, converted);
  const Block<const T> grad = in_place ? Block<const T>{data<T>(grad_out), grad_out.stride[0]}
                                       : Block<const T>{converted, row_size(grad_out)};
  const Index field_stride = in_place ? grad_out.stride[1] : dim;
  const Scales<T> scales(fields);
  with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
    const double entry_work = kLookupCost + kMoveCost * dim;
    const auto run_task = [&](const Segments& segments, Range range, Workspace& workspace) {
      T* scratch = workspace.array<T>(dim);
      const Block<const T> field_grad = grad.at(0, segments.layout.field * field_stride);
      scales.with_scales(segments, [&](auto scale_of) FASTREC_INLINE {
        sum_segments<lanes>(segments, range, field_grad, scale_of, grad_table, scratch);
      });
    };
    sorted.parallel_for_segments(entry_work, run_task);
  });
}

// Returns whether a dense gradient of single numbers, as a linear model's, is quicker to sum in
// place than by sorting. It is if the batch is not much smaller than the table.
bool sums_in_place(const Fields& fields, const View& rows, Index dim) {
  return !given(rows) && dim == 1 && fields.table_rows <= 4 * fields.batch * fields.columns;
}

// Each field is summed by one thread, in the order of the batch, and in float64 for long sums.
template <class T>
void backward_in_place(const Fields& fields, const View& grad_out, const View& grad_table) {
  const Buffer<T> converted(can_read_in_place<T>(grad_out) ? 0 : fields.batch * fields.count);
  const Block<const T> grad =
      input_block<T>(grad_out, all_rows(grad_out), all_columns(grad_out), converted);
  const Scales<T> scales(fields);
  const double work = kLookupCost * fields.batch * fields.columns;
  parallel_for(fields.columns, work, [&](Index first_column, Workspace& workspace) {
    const FieldLayout layout = fields.layout[first_column];
    if (first_column != layout.first_column) return;  // the field's first column takes all of them
    double* sums = workspace.array<double>(layout.size);
    fill_zero(sums, layout.size);
    fields.with_ids([&](auto id_at) FASTREC_INLINE {
      for (Index b = 0; b < fields.batch; ++b) {
        for (Index e = first_column; e < first_column + layout.width; ++e) {
          const Index id = id_at(b, e, layout);
          if (id != kEmpty) sums[id] += scales[b][e] * grad[b][layout.field];
        }
      }
    });
    T* rounded = workspace.array<T>(layout.size);
    for (Index id = 0; id < layout.size; ++id) rounded[id] = sums[id];
    write_values(rounded, layout.size, grad_table, layout.first_row);
  });
}

}  // namespace

template <>
Route Kernels<kIsa>::lookup_forward(Route route, View ids, View table, View values, View layout,
                                    bool mean, View out) {
  const Index dim = table.size[1];
  expect_floats("table", table, {table.size[0], dim});
  const Fields fields(ids, values, layout, mean, table.size[0]);
  expect_output("out", out, {fields.batch, fields.count, dim});
  if (route == Route::automatic) route = choose_route(fields, table, out);
  expect_route(route == Route::pool || (route == Route::copy && can_copy(fields, table, out)));
  if (row_size(out) == 0) return route;
  if (route == Route::copy) {
    copy_forward(fields, table, out);
  } else {
    with_compute_type([&]<class T>(T) { pool_forward<T>(fields, table, out); }, table, values, out);
  }
  return route;
}

template <>
Index Kernels<kIsa>::lookup_backward(View grad_out, View ids, Index table_rows, View values,
                                     View layout, bool mean, View rows, View grad_table) {
  const Index dim = grad_out.size[2];
  const Fields fields(ids, values, layout, mean, table_rows);
  expect_floats("grad_out", grad_out, {fields.batch, fields.count, dim});
  expect_output("grad_table", grad_table, {grad_table.size[0], dim});
  if (sums_in_place(fields, rows, dim)) {
    expect_output("grad_table", grad_table, {table_rows, dim});
    const auto run = [&]<class T>(T) { backward_in_place<T>(fields, grad_out, grad_table); };
    with_compute_type(run, grad_out, values, grad_table);
    return table_rows;
  }
  const SortedEntries sorted(fields, rows);
  sorted.prepare_grad("grad_table", grad_table, dim);
  const auto run = [&]<class T>(T) { backward<T>(fields, sorted, grad_out, grad_table); };
  if (dim > 0) with_compute_type(run, grad_out, values, grad_table);
  return sorted.segment_count();
}

}  // namespace fastrec
