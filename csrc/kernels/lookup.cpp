// out[b, i, :] = sum over field i's columns e of scale[b, e] * table[row[b, e], :]
//
// The table is far larger than the cache, so both directions are arranged around prefetching.
#include "entries.h"
#include "runs.h"

namespace fastrec {
namespace {

// With one id for each field and no factors, rows are copied as bytes, whatever their dtype.
void copy_rows(const Fields& fields, const View& table_view, const View& out) {
  constexpr Index kBlockEntries = 2048, kLinesAhead = 32;
  const Index bytes = table_view.size[1] * table_view.item_bytes, columns = fields.columns;
  const Index ahead = max(2, kLinesAhead / ceil_div(bytes, kLineBytes));
  const double work = fields.batch * columns * (kLookupCost + kMoveCost * bytes / 4) / 2;
  const Index span =
      block_size(fields.batch, workers_for(work, fields.batch), kBlockEntries / columns);
  with_widest<kVectorBytes>(bytes, [&](auto piece) {
    for_tasks<Index>(
        ceil_div(fields.batch, span), work, span * columns, [&](Index task, Index* rows) {
          const Table<float> table(table_view);
          const Range own = all_rows(out).from(task * span, span);
          const Index count = own.size() * columns, size = bytes, lead = min(ahead, count);
          fields.resolve<float>(own, rows, nullptr);
          for (Index k = 0; k < lead; ++k) table.prefetch(rows[k]);
          char* to = out.data + own.begin * columns * size;
          for (Index k = 0; k < count; ++k, to += size) {
            if (k + lead < count) table.prefetch(rows[k + lead]);
            const char* from = reinterpret_cast<const char*>(table[rows[k]]);
            for (Index at = 0; at < size - piece; at += piece)
              std::memcpy(to + at, from + at, piece);
            std::memcpy(to + size - piece, from + size - piece, piece);
          }
        });
  });
}

template <int lanes, class T>
FASTREC_INLINE inline void pool(const Entries<T>& entries, const Fields& fields, Index dim,
                                T* out) {
  for (Index first = 0, end; first < fields.columns; first = end, out += dim) {
    end = first + fields.column[first].width;
    for (Index m = 0; m < dim; m += lanes) {
      const Index at = min(m, dim - lanes);
      Vec<T, lanes> sum{};
      for (Index e = first; e < end; ++e) {
        sum += entries.scales[e] * load<T, lanes>(entries.vectors[e] + at);
      }
      store(out + at, sum);
    }
  }
}

// `slopes` is the incoming gradient of the field that the runs belong to.
template <int lanes, class T, class Scale>
__attribute__((noinline)) void sum_slopes(const Runs runs, Range numbers, Block<const T> slopes,
                                          Scale scale, const View sums, T* scratch) {
  using Sums = Two<T, lanes>;
  const Index dim = sums.size[1], last = runs.size() - 1;
  for (Index number = numbers.begin; number < numbers.end; ++number) {
    write_row(sums, runs.result(number), scratch, [&](T* to) FASTREC_INLINE {
      for (Index m = 0; m < dim; m += 2 * lanes) {
        const typename Sums::Place at(m, dim);
        sum_run<Sums>(runs.run(number), [&](Index k, Sums& sum) FASTREC_INLINE {
          if (m == 0) prefetch_bytes(slopes[runs.b(min(k + kItemsAhead, last))], dim * sizeof(T));
          sum += scale(k) * Sums::from(slopes[runs.b(k)], at);
        }).to(to, at);
      }
    });
  }
}

}  // namespace

template <>
void Kernels<kIsa>::lookup_forward(View ids, View table, View values, View layout, bool mean,
                                   View out) {
  const Index dim = table.size[1];
  expect_floats("table", table, {table.size[0], dim});
  const Fields fields(ids, values, layout, mean, table.size[0]);
  expect_result("out", out, {fields.batch, fields.count, dim});
  if (width(out) == 0) return;
  const bool whole_rows = out.dtype == table.dtype && (table.stride[1] == 1 || dim == 1);
  if (whole_rows && !fields.scaled() && !fields.wide()) return copy_rows(fields, table, out);
  const auto run = [&]<class T>(T) {
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      for_entries<T>(fields, table, kNone, width(out), [&](const Entries<T>& entries, T* scratch) {
        write_row(out, entries.b, scratch,
                  [&](T* to) FASTREC_INLINE { pool<lanes>(entries, fields, dim, to); });
      });
    });
  };
  with_precision(run, table, values, out);
}

template <>
Index Kernels<kIsa>::lookup_backward(View grad, View ids, Index table_rows, View values,
                                     View layout, bool mean, View rows, View sums) {
  const Index dim = grad.size[2];
  const Fields fields(ids, values, layout, mean, table_rows);
  expect_floats("grad", grad, {fields.batch, fields.count, dim});
  expect_result("sums", sums, {sums.size[0], dim});
  const SortedEntries sorted(fields, rows);
  sorted.prepare("sums", sums, dim);
  if (dim == 0) return sorted.distinct();
  const auto run = [&]<class T>(T) {
    const bool direct = grad.dtype == kDType<T> && (grad.stride[2] == 1 || dim == 1);
    const Buffer<T> copy(direct ? 0 : fields.batch * width(grad));
    if (!direct) read_all<T>(grad, copy);
    const Block<const T> slopes{direct ? data<T>(grad) : copy,
                                direct ? grad.stride[0] : width(grad)};
    const Index field_step = direct ? grad.stride[1] : dim;
    const Scales<T> scales(fields);
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      const double work = kLookupCost + kMoveCost * dim;
      sorted.for_runs<T>(work, dim, [&](const Runs& runs, Range numbers, T* scratch) {
        scales.of(runs, [&](auto scale) FASTREC_INLINE {
          sum_slopes<lanes>(runs, numbers, slopes.at(0, runs.column.field * field_step), scale,
                            sums, scratch);
        });
      });
    });
  };
  with_precision(run, grad, values, sums);
  return sorted.distinct();
}

}  // namespace fastrec
