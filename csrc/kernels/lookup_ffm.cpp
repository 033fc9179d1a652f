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

// `plain` promises one column for each field, and no factors.
template <int lanes, bool plain, class T>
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
        const Index field = plain ? other : fields.column[other].field;
        return (plain ? T{1} : entries.scales[other]) * load<T, lanes>(own + field * dim) *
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
          with_widest<kLanes<T>>(dim, [&](auto lanes) FASTREC_INLINE {
            for (Index i = 0; i < some.size(); ++i)
              copy_vectors<lanes>(rows[i] + field * dim, dim, to + i * dim);
          });
        }
      }
    };
    sorted.for_runs<T>(kLookupCost + table.dim, kRows * table.dim, gather);
  }

  const T* vectors(Index field) const { return vectors_ + field * pitch_; }
  // In order, which is several times as fast as missing the lines one by one.
  void prefetch(Index field) const {
    constexpr Index kSecondCache = 1 << 20;
    if (pitch_ * Index{sizeof(T)} > kSecondCache) return;
    for (Index at = 0; at < pitch_; at += kLineBytes / sizeof(T))
      __builtin_prefetch(vectors(field) + at, 0, 2);
  }
  const std::uint32_t* places(Index b) const { return places_ + b * columns_; }

 private:
  Index columns_, pitch_;
  Buffer<T> vectors_;
  Buffer<std::uint32_t> places_;
};

template <class V, int count>
struct Several {
  V vectors[count];
  FASTREC_INLINE Several() {
    unroll<count>([&](auto i) FASTREC_INLINE { vectors[i] = V{}; });
  }
  FASTREC_INLINE void operator+=(const Several& other) {
    unroll<count>([&](auto i) FASTREC_INLINE { vectors[i] += other.vectors[i]; });
  }
};

template <class T>
struct Batch {
  const Fields& fields;
  const Partners<T>& partners;
  const Scales<T>& scales;
  const T* grad;
  Index dim;
};

// A run's gradient for `count` fields of one column each, from `first` on, held in registers.
template <int lanes, int count, bool scaled, class T>
FASTREC_INLINE inline void sum_columns(const Runs& runs, Range run, const Batch<T>& batch,
                                       Index first, Index m, T* out) {
  using Sums = Several<Vec<T, lanes>, count>;
  const T* vectors = batch.partners.vectors(runs.column.field) + m;
  const Sums total = sum_run<Sums>(run, [&](Index k, Sums& sum) FASTREC_INLINE {
    const Index b = runs.b(k);
    const std::uint32_t* places = batch.partners.places(b) + first;
    const T *x = batch.scales[b], slope = batch.grad[b] * (scaled ? x[runs.column.field] : T{1});
    __builtin_prefetch(batch.partners.places(runs.b(min(k + kItemsAhead, runs.size() - 1))) +
                       first + count - 1);
    unroll<count>([&](auto i) FASTREC_INLINE {
      sum.vectors[i] +=
          (scaled ? slope * x[first + i] : slope) * load<T, lanes>(vectors + places[i]);
    });
  });
  unroll<count>([&](auto i)
                    FASTREC_INLINE { store(out + (first + i) * batch.dim + m, total.vectors[i]); });
}

// The same for one field of any width, leaving out each entry's pair with itself.
template <int lanes, class T>
FASTREC_INLINE inline void sum_field(const Runs& runs, Range run, const Batch<T>& batch,
                                     const Column& other, Index m, T* out) {
  using V = Vec<T, lanes>;
  const T* vectors = batch.partners.vectors(runs.column.field) + m;
  const V total = sum_run<V>(run, [&](Index k, V& sum) FASTREC_INLINE {
    const Index b = runs.b(k), own = runs.e(k);
    const T *x = batch.scales[b], slope = batch.grad[b] * x[own];
    for (Index e = other.first_column; e < other.first_column + other.width; ++e) {
      if (e != own) sum += slope * x[e] * load<T, lanes>(vectors + batch.partners.places(b)[e]);
    }
  });
  store(out + other.field * batch.dim + m, total);
}

// One distinct row's gradient, [N, M].
template <int lanes, class T>
void sum_partners(const Runs& runs, Range run, const Batch<T>& batch, T* out) {
  constexpr int kTogether = 8;
  const Fields& fields = batch.fields;
  for (Index next = 0; next < batch.dim; next += lanes) {
    const Index m = min(next, batch.dim - lanes);
    if (fields.wide() || fields.count < kTogether) {
      for (Index e = 0; e < fields.columns; e += fields.column[e].width)
        sum_field<lanes>(runs, run, batch, fields.column[e], m, out);
      continue;
    }
    for (Index field = 0; field < fields.count; field += kTogether) {
      const Index first = min(field, fields.count - kTogether);
      fields.scaled() ? sum_columns<lanes, kTogether, true>(runs, run, batch, first, m, out)
                      : sum_columns<lanes, kTogether, false>(runs, run, batch, first, m, out);
    }
    store(out + runs.column.field * batch.dim + m, Vec<T, lanes>{});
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
        const T score =
            (fields.scaled() || fields.wide() ? pairs<lanes, false>(entries, fields, dim)
                                              : pairs<lanes, true>(entries, fields, dim)) +
            entries.linear;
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
  const SortedEntries sorted(fields, rows);
  sorted.prepare("sums", sums, size), sorted.prepare("linear_sums", linear_sums, 1);
  const auto run = [&]<class T>(T) {
    const Buffer<T> slopes(fields.batch);
    read_all<T>(grad, slopes);
    const Scales<T> scales(fields);
    sorted.for_runs<T>(kLookupCost, 0, [&](const Runs& runs, Range numbers, T*) {
      for (Index number = numbers.begin; given(linear_sums) && number < numbers.end; ++number) {
        const T total = sum_run<T>(runs.run(number), [&](Index k, T& sum) FASTREC_INLINE {
          sum += slopes[runs.b(k)] * scales[runs.b(k)][runs.e(k)];
        });
        write_run(&total, 1, linear_sums, runs.result(number));
      }
    });
    if (!given(sums) || dim == 0) return;
    const Partners<T> partners(fields, sorted, Table<T>(table), dim);
    const Batch<T> batch{fields, partners, scales, slopes, dim};
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      const double work = kLookupCost + kMoveCost * fields.columns * dim;
      sorted.for_runs<T>(work, size, [&](const Runs& runs, Range numbers, T* scratch) {
        if (numbers.size()) partners.prefetch(runs.column.field);
        for (Index number = numbers.begin; number < numbers.end; ++number) {
          write_row(sums, runs.result(number), scratch, [&](T* to) FASTREC_INLINE {
            sum_partners<lanes>(runs, runs.run(number), batch, to);
          });
        }
      });
    });
  };
  with_precision(run, table, grad, values, sums, linear_sums);
  return sorted.distinct();
}

}  // namespace fastrec
