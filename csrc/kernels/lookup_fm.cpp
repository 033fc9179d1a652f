// out[b] = sum_e x[e] * linear[row[e]] + sum_{e < e'} <t[e], t[e']>, with t[e] = x[e] *
// table[row[e]]
//
// The terms t are never stored. For each m, `parts` [B, 2, M] keeps the largest of them and the sum
// of the rest, from which the sum of all but any one follows without cancellation.
#include "runs.h"

namespace fastrec {
namespace {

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
FASTREC_INLINE inline T pairs(const Entries<T>& entries, Index columns, Index dim, T* parts) {
  using V = Vec<T, lanes>;
  V total{};
  for (Index m = 0; m < dim; m += 2 * lanes) {
    const Index at[2] = {min(m, dim - lanes), min(m + lanes, dim - lanes)};
    V sum[2] = {}, rest[2] = {}, largest[2] = {};
    for (Index e = 0; e < columns; ++e) {
      unroll<2>([&](auto i) FASTREC_INLINE {
        const V term = entries.scales[e] * load<T, lanes>(entries.vectors[e] + at[i]);
        sum[i] += term * (rest[i] + largest[i]);
        const auto larger = magnitude(term) > magnitude(largest[i]);
        rest[i] += larger ? largest[i] : term;
        largest[i] = larger ? term : largest[i];
      });
    }
    unroll<2>([&](auto i) FASTREC_INLINE {
      const auto repeated = static_cast<Bits<T>>(m + i * lanes - at[i]);
      total += lane_numbers<T, lanes>() >= repeated ? sum[i] : V{};
      store(parts + at[i], rest[i]);
      store(parts + dim + at[i], largest[i]);
    });
  }
  return sum_lanes(total);
}

}  // namespace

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
    expect_contiguous("parts", parts, {fields.batch, 2, dim}, kDType<T>);
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      for_entries<T>(fields, table, linear, 0, [&](const Entries<T>& entries, T*) {
        T* own = data<T>(parts) + entries.b * 2 * dim;
        const T score = pairs<lanes>(entries, fields.columns, dim, own) +
                        linear_term(entries, fields.columns, linear);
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
  expect_optional_result("sums", sums, {rows.size[0], dim});
  expect_optional_result("linear_sums", linear_sums, {rows.size[0]});
  const SortedEntries sorted(fields, rows);
  const auto run = [&]<class T>(T) {
    expect_contiguous("parts", parts, {fields.batch, 2, dim}, kDType<T>);
    const Block<const T> kept{data<T>(parts), 2 * dim};
    const Buffer<T> slopes(fields.batch);
    read_all<T>(grad, slopes);
    const Scales<T> scales(fields);
    const Table vectors(table);
    with_widest<kLanes<T>>(dim, [&](auto lanes) {
      using V = Vec<T, lanes>;
      const double work = kLookupCost + kMoveCost * dim;
      sorted.for_runs<T>(work, 2 * dim, [&](const Runs& runs, Range numbers, T* scratch) {
        const auto fetch = [&](Index k) FASTREC_INLINE {
          prefetch_bytes(kept[runs.b(k)], 2 * dim * sizeof(T));
        };
        for (Index number = numbers.begin; given(sums) && number < numbers.end; ++number) {
          vectors.prefetch(runs.row(min(number + kItemsAhead, numbers.end - 1)));
          const T* vector = vectors.borrow(runs.row(number), scratch + dim);
          const auto term = [&](Index k, Index m) FASTREC_INLINE {
            const Index b = runs.b(k);
            const T scale = scales[b][runs.e(k)];
            const V own = scale * load<T, lanes>(vector + m);
            const V rest = load<T, lanes>(kept[b] + m), largest = load<T, lanes>(kept[b] + dim + m);
            return (slopes[b] * scale) *
                   (bits_of(own) == bits_of(largest) ? rest : rest + (largest - own));
          };
          write_row(sums, runs.first_result + number, scratch, [&](T* to) FASTREC_INLINE {
            sum_vectors<lanes>(runs, number, dim, to, fetch, term);
          });
        }
        sum_linear<T>(runs, numbers, slopes, scales, linear_sums);
      });
    });
  };
  with_precision(run, table, grad, values, sums, linear_sums);
  return sorted.distinct();
}

}  // namespace fastrec
