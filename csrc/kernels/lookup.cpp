// out[b, i, :] = sum over field i's columns e of scale[b, e] * table[row[b, e], :]
//
// The table is far larger than the cache, so both directions are arranged around prefetching.
#include "entries.h"
#include "runs.h"

namespace fastrec {
namespace {

template <int lanes, class T>
FASTREC_INLINE inline void pool(const Entries<T>& entries, const Fields& fields, Index dim,
                                T* out) {
  if (!fields.scaled() && !fields.wide()) {
    for (Index e = 0, end = fields.columns; e < end; ++e, out += dim) {
      copy_vectors<lanes>(entries.vectors[e], dim, out);
    }
    return;
  }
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
    write_row(sums, runs.first_result + number, scratch, [&](T* to) FASTREC_INLINE {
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
  expect_result("sums", sums, {rows.size[0], dim});
  const SortedEntries sorted(fields, rows);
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
