// out[b] = sum_e x[e] * linear[row[e]] + sum_{e < e'} <t[e], t[e']>, with t[e] = x[e] *
// table[row[e]] ids is [B, E], table is [V, M], linear is [V], and x[e] is an entry's scale.
//
// The terms t are never stored. The gradient of one term is the sum of all the others, so the
// forward pass saves `term_sums` [2, B, M]: for each row, the sum of its terms, and zeros. If one
// term dominates, subtracting it from that sum would cancel. Such a row saves the sum of the other
// terms, and the largest term, both for each m.
#include "embedding/gather.h"
#include "embedding/segment_sum.h"

namespace fastrec {
namespace {

// A row's pairs sum to about the largest term times the rest, and its sum squared is about that
// term squared. Past this ratio of the two, the subtraction would lose more than four bits.
constexpr int kDominantRatio = 16;

// Reinterprets floats as integers. NaN is then equal to itself, and has the largest magnitude.
template <class V>
FASTREC_INLINE inline auto bits_of(V vector) {
  return (decltype(vector < vector))vector;
}

template <class V>
FASTREC_INLINE inline auto magnitude(V vector) {
  return bits_of(vector) & ~bits_of(-V{});
}

// Saves the term sums of a row that has a dominant term.
template <int lanes, class T>
void save_without_largest(const Entries<T>& entries, Index columns, Index dim, T* saved_sum,
                          T* saved_largest) {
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
    store(saved_sum + at, rest);
    store(saved_largest + at, largest);
  }
}

// Returns the sum over a row's pairs, and saves its term sums unless the pointers are null. Each
// term is multiplied by the prefix sum of those before it, as in fm.cpp.
template <int lanes, bool scaled, class T>
FASTREC_INLINE inline T sum_pairs(const Entries<T>& entries, Index columns, Index dim, T* saved_sum,
                                  T* saved_largest) {
  using V = Vec<T, lanes>;
  using Pair = VectorPair<T, lanes>;
  V total{};
  V margin{};  // sums to less than zero, or to NaN, if a term dominates
  for (Index m = 0; m < dim; m += 2 * lanes) {
    const typename Pair::Offsets at(m, dim);
    Pair pairs{}, prefix{};
    for (Index e = 0; e < columns; ++e) {
      const Pair term =
          (scaled ? entries.scales[e] : T{1}) * Pair::load_from(entries.vectors[e], at);
      pairs += {term.first * prefix.first, term.second * prefix.second};
      prefix += term;
    }
    const auto add = [&](V pair_sum, V term_sum, Index overlap) FASTREC_INLINE {
      total += lanes_from<T, lanes>(overlap) ? pair_sum : V{};
      margin += kDominantRatio * (V)magnitude(pair_sum) - term_sum * term_sum;
    };
    add(pairs.first, prefix.first, m - at.first);
    add(pairs.second, prefix.second, m + lanes - at.second);
    if (saved_sum) {
      prefix.store_to(saved_sum, at);
      Pair{}.store_to(saved_largest, at);
    }
  }
  if (saved_sum && !(sum_lanes(margin) >= 0)) {
    save_without_largest<lanes>(entries, columns, dim, saved_sum, saved_largest);
  }
  return sum_lanes(total);
}

template <class T>
void forward(const Fields& fields, const View& table, const View& linear, const View& out,
             const View& term_sums) {
  const Index dim = table.size[1];
  if (given(term_sums))
    expect_contiguous("term_sums", term_sums, {2, fields.batch, dim}, kDType<T>);
  with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
    parallel_gather<T>(fields, table, linear, 0, [&](const Entries<T>& entries, T*) {
      T* sum = given(term_sums) ? data<T>(term_sums) + entries.b * dim : nullptr;
      T* largest = sum ? sum + fields.batch * dim : nullptr;
      const T pairs = fields.scaled()
                          ? sum_pairs<lanes, true>(entries, fields.columns, dim, sum, largest)
                          : sum_pairs<lanes, false>(entries, fields.columns, dim, sum, largest);
      const T score = entries.linear_term + pairs;
      write_values(&score, 1, out, entries.b);
    });
  });
}

// What the backward pass knows of each row of the batch.
template <class T>
struct SavedRows {
  const T* grad_out;
  const T *sums, *largest;  // the two halves of `term_sums`
  const bool* has_dominant;
};

// The sums over a segment that give the gradients of its row.
template <class T, int lanes>
struct RowGrad {
  VectorPair<T, lanes> vector;
  T linear;
  T self_weight;  // this much of the row's own embedding is still to be subtracted from `vector`

  FASTREC_INLINE void operator+=(const RowGrad& other) {
    vector += other.vector;
    linear += other.linear;
    self_weight += other.self_weight;
  }
};

// grad_table[row] = sum over the row's entries of grad_out[b] * x * (the sum of b's other terms),
// for a range of segments. The arguments are copies, which stay in registers.
template <int lanes, class T, class ScaleOf>
FASTREC_NOINLINE void sum_segments(const Segments segments, Range range, const SavedRows<T> saved,
                                   ScaleOf scale_of, const Table<T> table, const View grad_table,
                                   const View grad_linear, Workspace& workspace) {
  using V = Vec<T, lanes>;
  using Pair = VectorPair<T, lanes>;
  const Index dim = table.dim, last = segments.entry_count() - 1;
  T* grad_scratch = workspace.array<T>(max(dim, 1));
  T* row_scratch = workspace.array<T>(dim);
  const auto other_terms = [](V term, V rest, V largest) FASTREC_INLINE {
    return bits_of(term) == bits_of(largest) ? rest : rest + (largest - term);
  };
  for (Index s = range.begin; s < range.end; ++s) {
    table.prefetch_row(segments.table_row(min(s + kEntriesAhead, range.end - 1)));
    const T* embedding = table.input_row(segments.table_row(s), row_scratch);
    T linear = 0;
    const auto fill = [&](T* to) FASTREC_INLINE {
      for (Index m = 0; m < dim; m += 2 * lanes) {
        const typename Pair::Offsets at(m, dim);
        auto total = segment_sum<RowGrad<T, lanes>>(
            segments.entries(s), [&](Index k, auto& sum) FASTREC_INLINE {
              const Index b = segments.batch_row(k);
              prefetch(saved.sums + segments.batch_row(min(k + kEntriesAhead, last)) * dim +
                       at.first);
              const T x = scale_of(k), grad = saved.grad_out[b] * x;
              Pair others = Pair::load_from(saved.sums + b * dim, at);
              if (__builtin_expect(saved.has_dominant[b], 0)) {
                const Pair term = x * Pair::load_from(embedding, at);
                const Pair largest = Pair::load_from(saved.largest + b * dim, at);
                others = {other_terms(term.first, others.first, largest.first),
                          other_terms(term.second, others.second, largest.second)};
              } else {
                sum.self_weight += grad * x;
              }
              sum.vector += grad * others;
              sum.linear += grad;
            });
        if (total.self_weight != 0)
          total.vector += -total.self_weight * Pair::load_from(embedding, at);
        total.vector.store_to(to, at);
        linear = total.linear;
      }
    };
    if (given(grad_table)) {
      write_row(grad_table, segments.grad_row(s), grad_scratch, fill);
    } else {
      fill(grad_scratch);
    }
    if (given(grad_linear)) {
      write_row(grad_linear, segments.grad_row(s), grad_scratch,
                [&](T* to) FASTREC_INLINE { *to = linear; });
    }
  }
}

template <class T>
void backward(const Fields& fields, const SortedEntries& sorted, const View& grad_out,
              const View& table, const View& term_sums, const View& grad_table,
              const View& grad_linear) {
  const Index batch = fields.batch, dim = table.size[1];
  expect_contiguous("term_sums", term_sums, {2, batch, dim}, kDType<T>);
  const Buffer<T> grad(batch);
  const Buffer<bool> has_dominant(batch);
  const SavedRows<T> saved{grad, data<T>(term_sums), data<T>(term_sums) + batch * dim,
                           has_dominant};
  read_all<T>(grad_out, grad);
  for (Index b = 0; b < batch; ++b) {
    Int<T> any = 0;
    for (Index m = 0; m < dim; ++m) any |= saved.largest[b * dim + m] != 0;
    has_dominant[b] = any;
  }
  const Scales<T> scales(fields);
  with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
    const double entry_work = kLookupCost + kMoveCost * dim;
    const auto run_task = [&](const Segments& segments, Range range, Workspace& workspace) {
      scales.with_scales(segments, [&](auto scale_of) FASTREC_INLINE {
        sum_segments<lanes>(segments, range, saved, scale_of, Table<T>(table), grad_table,
                            grad_linear, workspace);
      });
    };
    sorted.parallel_for_segments(entry_work, run_task);
  });
}

}  // namespace

// Defined in lookup.cpp.
template <>
Index Kernels<kIsa>::lookup_backward(View, View, Index, View, View, bool, View, View);

template <>
void Kernels<kIsa>::lookup_fm_forward(View ids, View table, View linear, View values, View layout,
                                      bool mean, View out, View term_sums) {
  expect_floats("table", table, {table.size[0], table.size[1]});
  if (given(linear)) expect_floats("linear", linear, {table.size[0]});
  const Fields fields(ids, values, layout, mean, table.size[0]);
  expect_output("out", out, {fields.batch});
  if (fields.columns == 0) return write_zeros(out);
  const auto run = [&]<class T>(T) { forward<T>(fields, table, linear, out, term_sums); };
  with_compute_type(run, table, linear, values, out);
}

template <>
Index Kernels<kIsa>::lookup_fm_backward(View grad_out, View ids, View table, View values,
                                        View term_sums, View layout, bool mean, View rows,
                                        View grad_table, View grad_linear) {
  const Index dim = table.size[1];
  expect_floats("table", table, {table.size[0], dim});
  const Fields fields(ids, values, layout, mean, table.size[0]);
  expect_floats("grad_out", grad_out, {fields.batch});
  if (dim == 0 && given(grad_linear)) {  // only the linear term is left, which is a plain look-up
    View expanded = grad_out;
    expanded.size[1] = fields.count;
    expanded.stride[1] = 0;
    return lookup_backward(expanded, ids, table.size[0], values, layout, mean, rows, grad_linear);
  }
  const SortedEntries sorted(fields, rows);
  sorted.prepare_grad("grad_table", grad_table, dim);
  sorted.prepare_grad("grad_linear", grad_linear, 1);
  const auto run = [&]<class T>(T) {
    backward<T>(fields, sorted, grad_out, table, term_sums, grad_table, grad_linear);
  };
  with_compute_type(run, table, grad_out, values, grad_table, grad_linear);
  return sorted.segment_count();
}

}  // namespace fastrec
