// out[b] = sum_e x[e] * linear[row[e]]
//        + sum_{e < e'} x[e] * x[e'] * <table[row[e], field[e']], table[row[e'], field[e]]>
// A row of the table holds one vector of M values for each of the N fields.
//
// A row of field i gets its gradient from every other entry's vector for i. Those vectors are first
// brought together, [N, distinct rows, M], so that one field's work stays in cache.
#include "entries.h"
#include "runs.h"

namespace fastrec {
namespace {

template <int lanes, class T>
FASTREC_INLINE inline T pairs(const Entries<T>& entries, const Fields& fields, Index dim) {
  using V = Vec<T, lanes>;
  const Index columns = fields.columns;
  V total{};
  for (Index m = 0; m < dim; m += lanes) {
    const Index at = min(m, dim - lanes);
    V sum{};
    for (Index e = 0; e + 1 < columns; ++e) {
      const T* own = entries.vectors[e] + at;
      const Index back = fields.column[e].field * dim + at;
      const auto pair = [&](Index other) FASTREC_INLINE {
        return entries.scales[other] * load<T, lanes>(own + fields.column[other].field * dim) *
               load<T, lanes>(entries.vectors[other] + back);
      };
      V even{}, odd{};
      Index other = e + 1;
      for (; other + 1 < columns; other += 2) even += pair(other), odd += pair(other + 1);
      if (other < columns) even += pair(other);
      sum += entries.scales[e] * (even + odd);
    }
    total += lane_numbers<T, lanes>() >= static_cast<Bits<T>>(m - at) ? sum : V{};
  }
  return sum_lanes(total);
}

// The vectors of the batch's distinct rows by the field that they are for, and where each entry's
// lie. Empty slots point at zeros.
template <class T>
class Partners {
 public:
  Partners(const Fields& fields, const SortedEntries& sorted, const Table<T> table, Index dim)
      : columns_(fields.columns),
        pitch_(padded<T>((sorted.distinct() + 1) * dim)),
        vectors_(fields.count * pitch_),
        places_(fields.batch * columns_) {
    if (pitch_ >> 32) refuse("ids", "has too many distinct ids for one batch");
    if (fields.wide()) clear<std::uint32_t>(places_, fields.batch * columns_);
    for (Index field = 0; field < fields.count; ++field) clear(vectors_ + field * pitch_, dim);
    constexpr Index kRows = 16;  // together they fill whole cache lines of each field's vectors
    const auto gather = [&](const Runs& runs, Range numbers, T* scratch) {
      for (Index first = numbers.begin; first < numbers.end; first += kRows) {
        const Range some = numbers.from(first, kRows);
        const Index start = (1 + runs.first_result + first) * dim;
        const T* rows[kRows];
        for (Index i = 0; i < some.size(); ++i) {
          table.prefetch(runs.row(min(first + i + kRows, numbers.end - 1)));
          rows[i] = table.borrow(runs.row(first + i), scratch + i * table.dim);
          for (Index k = runs.starts[first + i]; k < runs.starts[first + i + 1]; ++k) {
            places_[runs.b(k) * columns_ + runs.e(k)] = static_cast<std::uint32_t>(start + i * dim);
          }
        }
        for (Index field = 0; field < fields.count; ++field) {
          T* to = vectors_ + field * pitch_ + start;
          for (Index i = 0; i < some.size(); ++i) copy(rows[i] + field * dim, dim, to + i * dim);
        }
      }
    };
    sorted.for_runs<T>(kLookupCost + table.dim, kRows * table.dim, gather);
  }

  const T* vectors(Index field) const { return vectors_ + field * pitch_; }
  const std::uint32_t* places(Index b) const { return places_ + b * columns_; }

 private:
  Index columns_, pitch_;
  Buffer<T> vectors_;
  Buffer<std::uint32_t> places_;
};

// One distinct row's gradient, [N, M]. `scratch` has room for two vectors for each field.
template <int lanes, class T>
FASTREC_INLINE inline void sum_partners(const Runs& runs, Index number, const Fields& fields,
                                        const Partners<T>& partners, const T* grad,
                                        const Scales<T>& scales, Index dim, T* scratch, T* out) {
  using V = Vec<T, lanes>;
  const Index count = fields.count, columns = fields.columns;
  const Column* const column = fields.column;
  V *part = reinterpret_cast<V*>(scratch), *total = part + count;
  const Range run = runs.run(number);
  for (Index m = 0; m < dim; m += lanes) {
    const Index at = min(m, dim - lanes);
    const T* vectors = partners.vectors(runs.column.field) + at;
    for (Index first = run.begin; first < run.end; first += kLongestRun) {
      for (Index field = 0; field < count; ++field) part[field] = V{};
      for (Index k = first; k < min(first + kLongestRun, run.end); ++k) {
        prefetch_bytes(partners.places(runs.b(min(k + 4, runs.size() - 1))), 4 * columns);
        const Index b = runs.b(k), own = runs.e(k);
        const std::uint32_t* places = partners.places(b);
        const T *x = scales[b], slope = grad[b] * x[own];
        const V before = part[runs.column.field];
        if (count == columns) {  // no field to look up, and no pair within one
          for (Index e = 0; e < columns; ++e)
            part[e] += slope * x[e] * load<T, lanes>(vectors + places[e]);
          part[own] = before;
          continue;
        }
        for (Index e = 0; e < columns; ++e) {
          if (e != own) part[column[e].field] += slope * x[e] * load<T, lanes>(vectors + places[e]);
        }
      }
      for (Index field = 0; field < count; ++field) {
        total[field] = first == run.begin ? part[field] : total[field] + part[field];
        store(out + field * dim + at, total[field]);
      }
    }
  }
}

Index vector_size(const View& table, const Fields& fields) {
  const Index dim = table.size[1] / max(fields.count, 1);
  expect_floats("table", table, {table.size[0], fields.count ? fields.count * dim : table.size[1]});
  return dim;
}

}  // namespace

template <>
void Kernels<kIsa>::lookup_ffm_forward(View ids, View table, View linear, View values, View layout,
                                       bool mean, View out) {
  const Fields fields(ids, values, layout, mean, table.size[0]);
  const Index dim = vector_size(table, fields);
  if (given(linear)) expect_floats("linear", linear, {table.size[0]});
  expect_result("out", out, {fields.batch});
  if (fields.columns == 0) return write_zeros(out);
  const auto run = [&]<class T>(T) {
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      for_entries<T>(fields, table, linear, 0, [&](const Entries<T>& entries, T*) {
        const T score = pairs<lanes>(entries, fields, dim) + entries.linear;
        write_run(&score, 1, out, entries.b);
      });
    });
  };
  with_precision(run, table, linear, values, out);
}

template <>
Index Kernels<kIsa>::lookup_ffm_backward(View grad, View ids, View table, View values, View layout,
                                         bool mean, View rows, View sums, View linear_sums) {
  const Fields fields(ids, values, layout, mean, table.size[0]);
  const Index dim = vector_size(table, fields), size = table.size[1];
  expect_floats("grad", grad, {fields.batch});
  expect_optional_result("sums", sums, {rows.size[0], size});
  expect_optional_result("linear_sums", linear_sums, {rows.size[0]});
  const SortedEntries sorted(fields, rows);
  const auto run = [&]<class T>(T) {
    const Buffer<T> slopes(fields.batch);
    read_all<T>(grad, slopes);
    const Scales<T> scales(fields);
    sorted.for_runs<T>(kLookupCost, 0, [&](const Runs& runs, Range numbers, T*) {
      for (Index number = numbers.begin; given(linear_sums) && number < numbers.end; ++number) {
        const T total = sum_run<T>(runs.run(number), [&](Index k, T& sum) FASTREC_INLINE {
          sum += slopes[runs.b(k)] * scales[runs.b(k)][runs.e(k)];
        });
        write_run(&total, 1, linear_sums, runs.first_result + number);
      }
    });
    if (!given(sums)) return;
    const Partners<T> partners(fields, sorted, Table<T>(table), dim);
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      const Index reserved = 2 * fields.count * lanes;
      const double work = kLookupCost + kMoveCost * fields.columns * dim;
      sorted.for_runs<T>(work, reserved + size, [&](const Runs& runs, Range numbers, T* scratch) {
        for (Index number = numbers.begin; number < numbers.end; ++number) {
          write_row(sums, runs.first_result + number, scratch + reserved,
                    [&](T* to) FASTREC_INLINE {
                      sum_partners<lanes, T>(runs, number, fields, partners, slopes, scales, dim,
                                             scratch, to);
                    });
        }
      });
    });
  };
  with_precision(run, table, grad, values, sums, linear_sums);
  return sorted.distinct();
}

}  // namespace fastrec
