// out[b] = sum_e x[e] * linear[row[e]] + sum_{e < e'} <t[e], t[e']>, t[e] = x[e] * table[row[e]]
//
// The terms t are never stored. The gradient of one is the sum of all the others, so `parts`
// [2, B, M] keeps each row's sum, and zeros. Where one term dwarfs the rest, taking it from the sum
// would cancel; for such a row, `parts` keeps the sum of the rest, and the largest term.
#include "entries.h"
#include "runs.h"

namespace fastrec {
namespace {

// A row's pairs are about the largest term times the rest, and the square of its sum is about that
// term squared. Past this ratio of the two, a subtraction would lose more than four bits.
constexpr int kDwarfing = 16;

// As integers, by which NaN is the largest of all, and equal to itself.
template <class V>
FASTREC_INLINE inline auto bits_of(V vector) {
  return (decltype(vector < vector))vector;
}

template <class V>
FASTREC_INLINE inline auto magnitude(V vector) {
  return bits_of(vector) & ~bits_of(-V{});
}

template <int lanes, class T>
void set_largest_apart(const Entries<T>& entries, Index columns, Index dim, T* rests, T* largests) {
  using V = Vec<T, lanes>;
  for (Index m = 0; m < dim; m += lanes) {
    const Index at = min(m, dim - lanes);
    V rest{}, largest{};
    for (Index e = 0; e < columns; ++e) {
      const V term = entries.scales[e] * load<T, lanes>(entries.vectors[e] + at);
      const auto larger = magnitude(term) > magnitude(largest);
      rest += larger ? largest : term;
      largest = larger ? term : largest;
    }
    store(rests + at, rest), store(largests + at, largest);
  }
}

// Each term meets the running sum of those before it, as in fm.cpp.
template <int lanes, bool scaled, class T>
FASTREC_INLINE inline T pairs(const Entries<T>& entries, Index columns, Index dim, T* rests,
                              T* largests) {
  using V = Vec<T, lanes>;
  using Both = Two<T, lanes>;
  V total{}, margin{};
  for (Index m = 0; m < dim; m += 2 * lanes) {
    const typename Both::Place at(m, dim);
    Both sum{}, before{};
    for (Index e = 0; e < columns; ++e) {
      const Both term = (scaled ? entries.scales[e] : T{1}) * Both::from(entries.vectors[e], at);
      sum += {term.first * before.first, term.second * before.second};
      before += term;
    }
    const auto add = [&](V own, V whole, Index repeated) FASTREC_INLINE {
      total += lane_numbers<T, lanes>() >= static_cast<Bits<T>>(repeated) ? own : V{};
      margin += kDwarfing * (V)magnitude(own) - whole * whole;
    };
    add(sum.first, before.first, m - at.first);
    add(sum.second, before.second, m + lanes - at.second);
    if (rests) before.to(rests, at), Both{}.to(largests, at);
  }
  if (rests && !(sum_lanes(margin) >= 0))
    set_largest_apart<lanes>(entries, columns, dim, rests, largests);
  return sum_lanes(total);
}

// What the backward pass knows of each row of the batch.
template <class T>
struct Kept {
  const T *slopes, *rests, *largests;
  const bool* dwarfed;
};

template <class T, int lanes>
struct Sums {
  Two<T, lanes> vectors;
  T linear, own;  // `own` times the row's own vector is still to be taken from `vectors`
  FASTREC_INLINE void operator+=(const Sums& other) {
    vectors += other.vectors, linear += other.linear, own += other.own;
  }
};

template <int lanes, class T, class Scale>
__attribute__((noinline)) void sum_others(const Runs runs, Range numbers, const Kept<T> kept,
                                          Scale scale, const Table<T> table, const View sums,
                                          const View linear_sums, T* scratch) {
  using V = Vec<T, lanes>;
  using Both = Two<T, lanes>;
  const Index dim = table.dim, last = runs.size() - 1;
  const auto others = [](V own, V rest, V largest) FASTREC_INLINE {
    return bits_of(own) == bits_of(largest) ? rest : rest + (largest - own);
  };
  for (Index number = numbers.begin; number < numbers.end; ++number) {
    table.prefetch(runs.row(min(number + kItemsAhead, numbers.end - 1)));
    const T* vector = table.borrow(runs.row(number), scratch + dim);
    T linear = 0;
    const auto fill = [&](T* to) FASTREC_INLINE {
      for (Index m = 0; m < dim; m += 2 * lanes) {
        const typename Both::Place at(m, dim);
        auto total =
            sum_run<Sums<T, lanes>>(runs.run(number), [&](Index k, auto& sum) FASTREC_INLINE {
              const Index b = runs.b(k);
              __builtin_prefetch(kept.rests + runs.b(min(k + kItemsAhead, last)) * dim + at.first);
              const T x = scale(k), slope = kept.slopes[b] * x;
              Both rest = Both::from(kept.rests + b * dim, at);
              if (__builtin_expect(kept.dwarfed[b], 0)) {
                const Both own = x * Both::from(vector, at),
                           largest = Both::from(kept.largests + b * dim, at);
                rest = {others(own.first, rest.first, largest.first),
                        others(own.second, rest.second, largest.second)};
              } else {
                sum.own += slope * x;
              }
              sum.vectors += slope * rest, sum.linear += slope;
            });
        if (total.own != 0) total.vectors += -total.own * Both::from(vector, at);
        total.vectors.to(to, at), linear = total.linear;
      }
    };
    given(sums) ? write_row(sums, runs.result(number), scratch, fill) : fill(scratch);
    if (given(linear_sums)) {
      write_row(linear_sums, runs.result(number), scratch,
                [&](T* to) FASTREC_INLINE { *to = linear; });
    }
  }
}

}  // namespace

template <>
Index Kernels<kIsa>::lookup_backward(View, View, Index, View, View, bool, View, View);

template <>
void Kernels<kIsa>::lookup_fm_forward(View ids, View table, View linear, View values, View layout,
                                      bool mean, View out, View parts) {
  const Index dim = table.size[1];
  expect_floats("table", table, {table.size[0], dim});
  if (given(linear)) expect_floats("linear", linear, {table.size[0]});
  const Fields fields(ids, values, layout, mean, table.size[0]);
  expect_result("out", out, {fields.batch});
  if (fields.columns == 0) return write_zeros(out);
  const auto run = [&]<class T>(T) {
    if (given(parts)) expect_contiguous("parts", parts, {2, fields.batch, dim}, kDType<T>);
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      for_entries<T>(fields, table, linear, 0, [&](const Entries<T>& entries, T*) {
        T* rests = given(parts) ? data<T>(parts) + entries.b * dim : nullptr;
        T* largests = rests ? rests + fields.batch * dim : nullptr;
        const T score =
            entries.linear +
            (fields.scaled() ? pairs<lanes, true>(entries, fields.columns, dim, rests, largests)
                             : pairs<lanes, false>(entries, fields.columns, dim, rests, largests));
        write_run(&score, 1, out, entries.b);
      });
    });
  };
  with_precision(run, table, linear, values, out);
}

template <>
Index Kernels<kIsa>::lookup_fm_backward(View grad, View ids, View table, View values, View parts,
                                        View layout, bool mean, View rows, View sums,
                                        View linear_sums) {
  const Index dim = table.size[1];
  expect_floats("table", table, {table.size[0], dim});
  const Fields fields(ids, values, layout, mean, table.size[0]);
  expect_floats("grad", grad, {fields.batch});
  if (dim == 0 && given(linear_sums)) {  // the linear term is then all that there is
    View repeated = grad;
    repeated.size[1] = fields.count, repeated.stride[1] = 0;
    return lookup_backward(repeated, ids, table.size[0], values, layout, mean, rows, linear_sums);
  }
  const SortedEntries sorted(fields, rows);
  sorted.prepare("sums", sums, dim), sorted.prepare("linear_sums", linear_sums, 1);
  const auto run = [&]<class T>(T) {
    expect_contiguous("parts", parts, {2, fields.batch, dim}, kDType<T>);
    const Buffer<T> slopes(fields.batch);
    const Buffer<bool> dwarfed(fields.batch);
    const Kept<T> kept{slopes, data<T>(parts), data<T>(parts) + fields.batch * dim, dwarfed};
    read_all<T>(grad, slopes);
    for (Index b = 0; b < fields.batch; ++b) {
      Bits<T> any = 0;
      for (Index m = 0; m < dim; ++m) any |= kept.largests[b * dim + m] != 0;
      dwarfed[b] = any;
    }
    const Scales<T> scales(fields);
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      const double work = kLookupCost + kMoveCost * dim;
      sorted.for_runs<T>(work, 2 * dim, [&](const Runs& runs, Range numbers, T* scratch) {
        scales.of(runs, [&](auto scale) FASTREC_INLINE {
          sum_others<lanes>(runs, numbers, kept, scale, Table<T>(table), sums, linear_sums,
                            scratch);
        });
      });
    });
  };
  with_precision(run, table, grad, values, sums, linear_sums);
  return sorted.distinct();
}

}  // namespace fastrec
