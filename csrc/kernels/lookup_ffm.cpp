// out[b] = sum_e x[e] * linear[row[e]]
//        + sum_{e < e'} x[e] * x[e'] * <table[row[e], field[e']], table[row[e'], field[e]]>
// ids is [B, E], table is [V, N * M] with a vector for each field, and x[e] is an entry's scale.
//
// A row of field i gets its gradient from every other entry's vector for i. The backward pass first
// gathers those vectors as [N, distinct rows, M], so that the work on one field stays in cache.
#include "embedding/gather.h"
#include "embedding/segment_sum.h"

namespace fastrec {
namespace {

// Returns the sum over a row's pairs. With `simple`, each field has one column, and no scales.
template <int lanes, bool simple, class T>
FASTREC_NOINLINE T sum_pairs(const Entries<T>& entries, const Fields& fields, Index dim) {
  using V = Vec<T, lanes>;
  const Index columns = fields.columns;
  V total{};
  for (Index m = 0; m < dim; m += lanes) {
    const Index at = min(m, dim - lanes);
    V sum{};
    for (Index e = 0; e + 1 < columns; ++e) {
      const T* own_row = entries.vectors[e] + at;
      const Index for_own_field = fields.layout[e].field * dim + at;
      const auto pair = [&](Index other) FASTREC_INLINE {
        const Index field = simple ? other : fields.layout[other].field;
        return (simple ? T{1} : entries.scales[other]) * load<T, lanes>(own_row + field * dim) *
               load<T, lanes>(entries.vectors[other] + for_own_field);
      };
      V even{}, odd{};  // two sums, to cover the latency of an FMA
      Index other = e + 1;
      for (; other + 1 < columns; other += 2) {
        even += pair(other);
        odd += pair(other + 1);
      }
      if (other < columns) even += pair(other);
      sum += entries.scales[e] * (even + odd);
    }
    total += lanes_from<T, lanes>(m - at) ? sum : V{};
  }
  return sum_lanes(total);
}

template <class T>
void forward(const Fields& fields, const View& table, const View& linear, Index dim,
             const View& out) {
  with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
    parallel_gather<T>(fields, table, linear, 0, [&](const Entries<T>& entries, T*) {
      const T pairs = fields.scaled() || fields.multi_valued()
                          ? sum_pairs<lanes, false>(entries, fields, dim)
                          : sum_pairs<lanes, true>(entries, fields, dim);
      const T score = pairs + entries.linear_term;
      write_values(&score, 1, out, entries.b);
    });
  });
}

// The vectors of the batch's distinct rows, grouped by the field that they are for, and each
// entry's offset in a group. A group starts with a vector of zeros, which empty slots point at.
template <class T>
class VectorsByField {
 public:
  VectorsByField(const Fields& fields, const SortedEntries& sorted, const Table<T> table, Index dim)
      : columns_(fields.columns),
        ld_(padded_ld<T>((sorted.segment_count() + 1) * dim)),
        vectors_(fields.count * ld_),
        offsets_(fields.batch * columns_) {
    if (ld_ >> 32) throw_invalid("ids", "has too many distinct ids for one batch");
    if (fields.multi_valued()) fill_zero<std::uint32_t>(offsets_, fields.batch * columns_);
    for (Index field = 0; field < fields.count; ++field) fill_zero(vectors_ + field * ld_, dim);
    constexpr Index kRows = 16;  // together they fill whole cache lines of each group
    const auto gather = [&](const Segments& segments, Range range, Workspace& workspace) {
      const Block<T> scratch = workspace.matrix<T>(kRows, table.dim);
      for (Range block : Blocks{range, kRows}) {
        const Index start = (1 + segments.first_segment + block.begin) * dim;
        const T* rows[kRows];
        for (Index i = 0; i < block.size(); ++i) {
          const Index s = block.begin + i;
          table.prefetch_row(segments.table_row(min(s + kRows, range.end - 1)));
          rows[i] = table.input_row(segments.table_row(s), scratch[i]);
          for (Index k = segments.starts[s]; k < segments.starts[s + 1]; ++k) {
            offsets_[segments.batch_row(k) * columns_ + segments.column(k)] =
                static_cast<std::uint32_t>(start + i * dim);
          }
        }
        for (Index field = 0; field < fields.count; ++field) {
          T* to = vectors_ + field * ld_ + start;
          with_widest_vector<kLanes<T>>(dim, [&](auto lanes) FASTREC_INLINE {
            for (Index i = 0; i < block.size(); ++i)
              copy_vectors<lanes>(rows[i] + field * dim, dim, to + i * dim);
          });
        }
      }
    };
    sorted.parallel_for_segments(kLookupCost + table.dim, gather);
  }

  const T* group(Index field) const { return vectors_ + field * ld_; }
  const std::uint32_t* offsets(Index b) const { return offsets_ + b * columns_; }

  // Prefetches a group in order, which is several times as fast as missing its lines one by one.
  void prefetch_group(Index field) const {
    constexpr Index kL2Bytes = 1 << 20;
    if (ld_ * Index{sizeof(T)} > kL2Bytes) return;
    for (Index at = 0; at < ld_; at += kLineBytes / sizeof(T)) prefetch_to_l2(group(field) + at);
  }

 private:
  Index columns_, ld_;
  Buffer<T> vectors_;
  Buffer<std::uint32_t> offsets_;
};

template <class V, int count>
struct Accumulators {
  V sums[count];

  FASTREC_INLINE Accumulators() {
    unroll<count>([&](auto i) FASTREC_INLINE { sums[i] = V{}; });
  }
  FASTREC_INLINE void operator+=(const Accumulators& other) {
    unroll<count>([&](auto i) FASTREC_INLINE { sums[i] += other.sums[i]; });
  }
};

template <class T>
struct BackwardInputs {
  const Fields& fields;
  const VectorsByField<T>& vectors;
  const Scales<T>& scales;
  const T* grad_out;
  Index dim;
};

// Writes one vector, from `m` on, of a row's gradient for each of `count` fields from `first` on.
// Every field must have one column. The sum for the row's own field is wrong, and is zeroed later.
template <int lanes, int count, bool scaled, class T>
FASTREC_INLINE inline void sum_for_fields(const Segments& segments, Range entries,
                                          const BackwardInputs<T>& in, Index first, Index m,
                                          T* grad_row) {
  using Sums = Accumulators<Vec<T, lanes>, count>;
  const T* group = in.vectors.group(segments.layout.field) + m;
  // If `total` were const, GCC would keep it on the stack throughout the sum.
  Sums total = segment_sum<Sums>(entries, [&](Index k, Sums& partial) FASTREC_INLINE {
    const Index b = segments.batch_row(k);
    const std::uint32_t* offsets = in.vectors.offsets(b) + first;
    const T* x = in.scales[b];
    const T grad = in.grad_out[b] * (scaled ? x[segments.layout.field] : T{1});
    const Index b_ahead = segments.batch_row(min(k + kEntriesAhead, segments.entry_count() - 1));
    prefetch(in.vectors.offsets(b_ahead) + first + count - 1);
    unroll<count>([&](auto i) FASTREC_INLINE {
      partial.sums[i] += (scaled ? grad * x[first + i] : grad) * load<T, lanes>(group + offsets[i]);
    });
  });
  unroll<count>([&](auto i)
                    FASTREC_INLINE { store(grad_row + (first + i) * in.dim + m, total.sums[i]); });
}

// Does the same for one field of any width, and leaves out each entry's pair with itself.
template <int lanes, class T>
FASTREC_INLINE inline void sum_for_field(const Segments& segments, Range entries,
                                         const BackwardInputs<T>& in, const FieldLayout& other,
                                         Index m, T* grad_row) {
  using V = Vec<T, lanes>;
  const T* group = in.vectors.group(segments.layout.field) + m;
  const V total = segment_sum<V>(entries, [&](Index k, V& sum) FASTREC_INLINE {
    const Index b = segments.batch_row(k), own_column = segments.column(k);
    const T* x = in.scales[b];
    const T grad = in.grad_out[b] * x[own_column];
    for (Index e = other.first_column; e < other.first_column + other.width; ++e) {
      if (e != own_column) sum += grad * x[e] * load<T, lanes>(group + in.vectors.offsets(b)[e]);
    }
  });
  store(grad_row + other.field * in.dim + m, total);
}

// Writes the gradient [N, M] of the table row that has these entries.
template <int lanes, class T>
void row_gradient(const Segments& segments, Range entries, const BackwardInputs<T>& in,
                  T* grad_row) {
  constexpr int kTileFields = 8;  // their sums stay in registers, and share each entry's decoding
  const Fields& fields = in.fields;
  for (Index next = 0; next < in.dim; next += lanes) {
    const Index m = min(next, in.dim - lanes);
    if (fields.multi_valued() || fields.count < kTileFields) {
      for (Index e = 0; e < fields.columns; e += fields.layout[e].width) {
        sum_for_field<lanes>(segments, entries, in, fields.layout[e], m, grad_row);
      }
      continue;
    }
    for (Index field = 0; field < fields.count; field += kTileFields) {
      const Index first = min(field, fields.count - kTileFields);  // the last tile overlaps
      if (fields.scaled()) {
        sum_for_fields<lanes, kTileFields, true>(segments, entries, in, first, m, grad_row);
      } else {
        sum_for_fields<lanes, kTileFields, false>(segments, entries, in, first, m, grad_row);
      }
    }
    store(grad_row + segments.layout.field * in.dim + m, Vec<T, lanes>{});
  }
}

template <class T>
void backward(const Fields& fields, const SortedEntries& sorted, const View& grad_out,
              const View& table, Index dim, const View& grad_table, const View& grad_linear) {
  const Buffer<T> grad(fields.batch);
  read_all<T>(grad_out, grad);
  const Scales<T> scales(fields);
  if (given(grad_linear)) {
    sorted.parallel_for_segments(kLookupCost, [&](const Segments& segments, Range range,
                                                  Workspace&) {
      for (Index s = range.begin; s < range.end; ++s) {
        const T total = segment_sum<T>(segments.entries(s), [&](Index k, T& sum) FASTREC_INLINE {
          sum += grad[segments.batch_row(k)] * scales[segments.batch_row(k)][segments.column(k)];
        });
        write_values(&total, 1, grad_linear, segments.grad_row(s));
      }
    });
  }
  if (!given(grad_table) || dim == 0) return;
  const VectorsByField<T> vectors(fields, sorted, Table<T>(table), dim);
  const BackwardInputs<T> inputs{fields, vectors, scales, grad, dim};
  with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
    const double entry_work = kLookupCost + kMoveCost * fields.columns * dim;
    const auto run_task = [&](const Segments& segments, Range range, Workspace& workspace) {
      T* scratch = workspace.array<T>(table.size[1]);
      if (range.size() > 0) vectors.prefetch_group(segments.layout.field);
      for (Index s = range.begin; s < range.end; ++s) {
        write_row(grad_table, segments.grad_row(s), scratch, [&](T* to) FASTREC_INLINE {
          row_gradient<lanes>(segments, segments.entries(s), inputs, to);
        });
      }
    };
    sorted.parallel_for_segments(entry_work, run_task);
  });
}

// Checks the table, and returns M.
Index checked_dim(const View& table, const Fields& fields) {
  const Index dim = table.size[1] / max(fields.count, 1);
  expect_floats("table", table, {table.size[0], fields.count ? fields.count * dim : table.size[1]});
  return dim;
}

}  // namespace

template <>
void Kernels<kIsa>::lookup_ffm_forward(View ids, View table, View linear, View values, View layout,
                                       bool mean, View out) {
  const Fields fields(ids, values, layout, mean, table.size[0]);
  const Index dim = checked_dim(table, fields);
  if (given(linear)) expect_floats("linear", linear, {table.size[0]});
  expect_output("out", out, {fields.batch});
  if (fields.columns == 0) return write_zeros(out);
  const auto run = [&]<class T>(T) { forward<T>(fields, table, linear, dim, out); };
  with_compute_type(run, table, linear, values, out);
}

template <>
Index Kernels<kIsa>::lookup_ffm_backward(View grad_out, View ids, View table, View values,
                                         View layout, bool mean, View rows, View grad_table,
                                         View grad_linear) {
  const Fields fields(ids, values, layout, mean, table.size[0]);
  const Index dim = checked_dim(table, fields);
  expect_floats("grad_out", grad_out, {fields.batch});
  const SortedEntries sorted(fields, rows);
  sorted.prepare_grad("grad_table", grad_table, table.size[1]);
  sorted.prepare_grad("grad_linear", grad_linear, 1);
  const auto run = [&]<class T>(T) {
    backward<T>(fields, sorted, grad_out, table, dim, grad_table, grad_linear);
  };
  with_compute_type(run, table, grad_out, values, grad_table, grad_linear);
  return sorted.segment_count();
}

}  // namespace fastrec
