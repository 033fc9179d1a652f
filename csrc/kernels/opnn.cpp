// out[b, d] = s[b]^T weight[d] s[b], where s[b] = sum_i f[b, i, :]; weight is [D, M, M].
//
// s s^T is symmetric, so the packed route multiplies its upper triangle with weight + weight^T,
// which halves the work. For a few rows, packing the weights would cost more than it saves, and
// the direct route reads them once, where they lie. The gradient of f is that of s in every field.
#include "pairs.h"
#include "strips.h"

namespace fastrec {
namespace {

template <class T>
void sum_fields(const View& f, const View& sum) {
  const Index dim = f.size[2], values = width(f);
  if (values == 0) return write_zeros(sum);
  for_blocks<T>(f, 1, 0, [&](auto count, Range rows, T* scratch) {
    constexpr int lanes = count;
    const Block<const T> block = borrow(f, rows, all_columns(f), scratch);
    if (dim == 1) {
      for (Index r = 0; r < rows.size(); ++r) {
        Vec<T> total{};
        for_vectors<T>(values,
                       [&](Index i, Index left) { total += load_some(block[r] + i, left); });
        data<T>(sum)[rows.begin + r] = sum_lanes(total);
      }
      return;
    }
    auto ahead = prefetch_after<lanes>(block.data, rows.size() * block.pitch);
    for_strips<lanes>(rows.size(), dim, [&](const Strip* strips) FASTREC_INLINE {
      Vec<T, lanes> sums[kStrips] = {};
      for (Index at = 0; at < values; at += dim) {
        ahead.step();
        unroll<kStrips>([&](auto s) FASTREC_INLINE {
          sums[s] += load<T, lanes>(block[strips[s].row] + strips[s].m + at);
        });
      }
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        store(data<T>(sum) + (rows.begin + strips[s].row) * dim + strips[s].m, sums[s]);
      });
    });
  });
}

template <class T>
struct OuterForm {
  static constexpr int lanes = kLanes<T>;
  const View &sum, &weight, &grad, &dsum, &dweight;
  Index side = weight.size[1], rows = sum.size[0], units = weight.size[0];
  Index scratch_size = (side + 2) * side * lanes;
  double row_cost = 2.0 * side * side;
  bool rounds = coarse(weight);

  void weights(Range some, Block<T> to, T* scratch) const {
    const Block<T> full{scratch, lanes};
    read_transposed(weight, some, all_columns(weight), full);
    for (Index i = 0; i < side; ++i) store(to[i], load(full[i * side + i]));
    for_distinct_pairs(side, [&](Index pair, Index i, Index j) {
      store(to[pair], load(full[i * side + j]) + load(full[j * side + i]));
    });
  }

  void weight_grad(Block<T> from, Range some, T* scratch) const {
    const Block<T> full{scratch, lanes};
    for (Index i = 0; i < side; ++i) store(full[i * side + i], load(from[i]));
    for_distinct_pairs(side, [&](Index pair, Index i, Index j) {
      store(full[i * side + j], load(from[pair]));
      store(full[j * side + i], load(from[pair]));
    });
    write_transposed<T>(full, dweight, some, all_columns(dweight));
  }

  void prepare(Range some, T* scratch) const {
    read_transposed(sum, some, {0, side}, Block<T>{scratch, lanes});
  }

  void terms(Block<T> to, T* scratch) const { pair_products<T>(side, scratch, 1, to); }

  void input_grad(Block<T> from, Range some, T* scratch) const {
    const Block<T> ds{scratch + side * lanes, lanes};
    pair_products_grad<T>(side, scratch, 1, from, ds);
    write_transposed<T>(ds, dsum, some, {0, side});
  }

  void read_grad(Range some, Range panel, Block<T> to) const { read_padded(grad, some, panel, to); }
  const View& input() const { return sum; }
  const View& incoming() const { return grad; }
};

// Every row's s s^T, flattened and followed by zeros up to a whole vector.
template <class T>
struct Squares {
  Buffer<T> memory;
  Block<T> rows;
  explicit Squares(const View& sum)
      : memory(sum.size[0] * padded<T>(width(sum) * width(sum))),
        rows{memory, padded<T>(width(sum) * width(sum))} {
    const Index dim = width(sum);
    for (Index b = 0; b < sum.size[0]; ++b) {
      const T* s = data<T>(sum) + b * dim;
      for (Index i = 0; i < dim; ++i) {
        for (Index j = 0; j < dim; j += kLanes<T>) {
          store_some(rows[b] + i * dim + j, s[i] * load_some(s + j, dim - j), dim - j);
        }
      }
      clear(rows[b] + dim * dim, rows.pitch - dim * dim);
    }
  }
};

constexpr int kDotUnits = 4, kDotRows = 3;  // 12 sums, as in the other tiles
constexpr Index kDotDepth = 2048;           // four rows of weights this long stay in cache

template <class T>
void direct_forward(const View& sum, const View& weight, const View& out) {
  const Index batch = sum.size[0], units = weight.size[0], terms = width(weight);
  const Squares<T> squares(sum);
  const double work = (batch + kMoveCost) * units * terms;
  const Index span = block_size(units, workers_for(work, units), kPanelUnits, kDotUnits);
  const Index size = batch * span + kDotUnits * kDotDepth;
  for_tasks<T>(ceil_div(units, span), work, size, [&](Index task, T* scratch) {
    const Range own = all_rows(weight).from(task * span, span);
    const Block<T> sums{scratch, span};
    clear(sums.data, batch * span);
    for (Index d = own.begin; d < own.end; d += kDotUnits) {
      const Range some = own.from(d, kDotUnits);
      for (Index first = 0; first < terms; first += kDotDepth) {
        const Range part = all_columns(weight).from(first, kDotDepth);
        const Block<const T> w = borrow(weight, some, part, scratch + batch * span);
        const T* unit[kDotUnits];
        for (int u = 0; u < kDotUnits; ++u) unit[u] = w[min(u, some.size() - 1)];
        for (Index b = 0; b < batch; b += kDotRows) {
          with_constant<kDotRows>(batch - b, [&](auto rows) FASTREC_INLINE {
            constexpr int R = rows;
            Vec<T> dots[R][kDotUnits] = {};
            const auto add = [&](Index at, Index count) FASTREC_INLINE {
              unroll<kDotUnits>([&](auto u) FASTREC_INLINE {
                const Vec<T> weights = load_some(unit[u] + at, count);
                unroll<R>([&](auto r) FASTREC_INLINE {
                  dots[r][u] += weights * load(squares.rows[b + r] + first + at);
                });
              });
            };
            Index at = 0;
            for (; at + kLanes<T> <= part.size(); at += kLanes<T>) add(at, kLanes<T>);
            if (at < part.size()) add(at, part.size() - at);
            unroll<R * kDotUnits>([&](auto i) FASTREC_INLINE {
              constexpr int r = i / kDotUnits, u = i % kDotUnits;
              sums[b + r][d - own.begin + u] += sum_lanes(dots[r][u]);
            });
          });
        }
      }
    }
    write<T>(sums, out, {0, batch}, own);
  });
}

constexpr Index kStripUnits = 16, kStripTerms = 256;  // one block of weights, 16 KB in float32

template <class T>
void direct_backward(const View& grad, const View& weight, const View& sum, const View& dsum,
                     const View& dweight) {
  const Index batch = sum.size[0], units = weight.size[0], dim = width(sum), terms = dim * dim;
  const Squares<T> squares(sum);
  const Buffer<T> grad_copy(batch * units);
  const Block<const T> g = borrow<T>(grad, {0, batch}, {0, units}, grad_copy);
  const double work = 2 * (batch + kMoveCost) * units * terms;
  const Index workers = workers_for(work, ceil_div(terms, kLineBytes));
  const Buffer<T> memory(given(dsum) ? batch * squares.rows.pitch : 0);
  const Block<T> dsquares{memory, squares.rows.pitch};
  parallel(workers, [&](Index worker) {
    const Range own = share(terms, worker, workers, kLineBytes);
    const Buffer<T> scratch(kStripUnits * padded<T>(kStripTerms));
    const Block<T> spare{scratch, padded<T>(kStripTerms)};
    for (Index d = 0; d < units; d += kStripUnits) {
      for (Index first = own.begin; first < own.end; first += kStripTerms) {
        const Range some = all_rows(weight).from(d, kStripUnits),
                    part = own.from(first, kStripTerms);
        if (given(dsum)) {
          multiply(as_is(g.at(0, d)), borrow_padded(weight, some, part, spare), batch, part.size(),
                   some.size(), dsquares.at(0, first), d > 0);
        }
        if (given(dweight)) {
          const Block<T> to = place_padded(dweight, some, part, spare);
          multiply(transposed(g.at(0, d)), squares.rows.at(0, first), some.size(), part.size(),
                   batch, to, false);
          write<T>(to, dweight, some, part);
        }
      }
    }
  });
  if (!given(dsum)) return;
  const Buffer<T> ds(dim);
  for (Index b = 0; b < batch; ++b) {
    const T* s = data<T>(sum) + b * dim;
    const Block<T> dsquare{dsquares[b], dim};
    for (Index i = 0; i < dim; ++i) ds[i] = dot(dsquare[i], s, dim);
    for (Index i = 0; i < dim; ++i) {
      for (Index j = 0; j < dim; ++j) ds[j] += dsquare[i][j] * s[i];
    }
    write_run<T>(ds, dim, dsum, b * dim);
  }
}

}  // namespace

template <>
void Kernels<kIsa>::opnn_forward(bool packed, View f, View weight, View out, View sum) {
  const Index batch = f.size[0], dim = f.size[2], units = weight.size[0];
  expect_floats("f", f, {batch, f.size[1], dim});
  expect_floats("weight", weight, {units, dim, dim});
  expect_result("out", out, {batch, units});
  const auto run = [&]<class T>(T) {
    const Buffer<T> spare(given(sum) ? 0 : batch * dim);
    if (!given(sum)) sum = matrix<T>(spare, batch, dim);
    expect_contiguous("sum", sum, {batch, dim}, kDType<T>);
    sum_fields<T>(f, sum);
    if (batch == 0 || units == 0 || dim == 0) return write_zeros(out);
    if (!packed) return direct_forward<T>(sum, weight, out);
    pairs_forward<T>(OuterForm<T>{sum, weight, kNone, kNone, kNone}, out, false,
                     [&](Range rows, Range panel, Block<T>, Block<T> sums) {
                       write<T>(sums, out, rows, panel);
                     });
  };
  with_precision(run, f, weight, out);
}

template <>
void Kernels<kIsa>::opnn_backward(bool packed, View grad, View weight, View sum, View dsum,
                                  View dweight) {
  const Index batch = sum.size[0], dim = weight.size[1], units = weight.size[0];
  expect_floats("weight", weight, {units, dim, dim});
  expect_floats("grad", grad, {batch, units});
  expect_optional_result("dsum", dsum, {batch, 1, dim});
  expect_optional_result("dweight", dweight, {units, dim, dim});
  const auto run = [&]<class T>(T) {
    expect_contiguous("sum", sum, {batch, dim}, kDType<T>);
    if (batch == 0 || units == 0 || dim == 0) return write_zeros(dsum), write_zeros(dweight);
    if (!packed) return direct_backward<T>(grad, weight, sum, dsum, dweight);
    pairs_backward<T>(OuterForm<T>{sum, weight, grad, dsum, dweight}, given(dsum), given(dweight));
  };
  with_precision(run, weight, grad, dsum, dweight);
}

}  // namespace fastrec
