// out[b, d] = || sum_i theta[d, i] * f[b, i, :] ||^2, or its root; f is [B, N, M], theta [D, N].
//
// The direct route treats each (b, m) as one column of N values. Units lie across the vector
// lanes, so the sum over m needs no horizontal add; the backward pass recomputes its tiles.
// The packed route takes the N (N + 1) / 2 inner products of the fields first, which is less work
// once M is large. few_units.h stands in for the direct route where D is small.
#include "few_units.h"
#include "gram.h"
#include "pairs.h"

namespace fastrec {
namespace {

// The gradient with respect to the squared norm. `norm` is given if the result was the root.
struct SquareGrad {
  const View &grad, &norm;

  template <class T>
  void read(Range rows, Range units, Block<T> to) const {
    read_padded(grad, rows, units, to);
    if (!given(norm)) return;
    T scratch[kPanelUnits];
    for (Index r = 0; r < rows.size(); ++r) {
      const T* norms = borrow(norm, rows.from(rows.begin + r, 1), units, scratch).data;
      for (Index d = 0; d < units.size(); d += kLanes<T>) {
        const Vec<T> value = load_some(norms + d, units.size() - d);
        store(to[r] + d, value == 0 ? Vec<T>{} : load(to[r] + d) / (2 * value));
      }
    }
  }
};

template <class T>
void write_norms(Block<T> squares, bool squared, const View& out, Range rows, Range units) {
  for (Index r = 0; !squared && r < rows.size(); ++r) {
    for (Index d = 0; d < units.size(); ++d) squares[r][d] = root(squares[r][d]);
  }
  write<T>(squares, out, rows, units);
}

template <class T>
struct GramForm : Gram<T, true> {
  using Gram<T, true>::f, Gram<T, true>::side, Gram<T, true>::lanes;
  const View &theta, &df, &dtheta;
  SquareGrad grad;
  Index rows = f.size[0], units = theta.size[0];
  Index fields_size = width(f) * lanes, scratch_size = 2 * fields_size + this->square_size;
  bool rounds = false;  // rounded inner products would be less exact than PyTorch's projections

  void prepare(Range some, T* scratch) const {
    read_transposed(f, some, all_columns(f), Block<T>{scratch, lanes});
  }

  void weights(Range some, Block<T> to, T* scratch) const {
    read_transposed(theta, some, {0, side}, Block<T>{scratch, lanes});
    pair_products<T>(side, scratch, 2, to);
  }

  void weight_grad(Block<T> from, Range some, T* scratch) const {
    const Block<T> result{scratch + side * lanes, lanes};
    read_transposed(theta, some, {0, side}, Block<T>{scratch, lanes});
    pair_products_grad<T>(side, scratch, 2, from, result);
    write_transposed<T>(result, dtheta, some, {0, side});
  }

  void input_grad(Block<T> from, Range some, T* scratch) const {
    T* dx = scratch + fields_size;
    this->gradient(from, scratch, dx, dx + fields_size);
    write_transposed<T>({dx, lanes}, df, some, all_columns(df));
  }

  void read_grad(Range some, Range panel, Block<T> to) const { grad.read(some, panel, to); }
  const View& input() const { return f; }
  const View& incoming() const { return grad.grad; }
};

// One squared norm, straight from the formula.
template <class T>
T squared_norm(const View& f, const View& theta, Index row, Index unit) {
  const Index dim = f.size[2];
  Vec<T> total{};
  for (Index m = 0; m < dim; m += kLanes<T>) {
    const Index count = min(kLanes<T>, dim - m);
    Vec<T> sum{};
    for (Index i = 0; i < f.size[1]; ++i) {
      T weight = 0, field[kLanes<T>] = {};
      read_run(theta, unit * theta.stride[0] + i * theta.stride[1], 1, 1, &weight);
      read_run(f, row * f.stride[0] + i * f.stride[1] + m * f.stride[2], f.stride[2], count, field);
      sum += weight * load(field);
    }
    total += lane_numbers<T>() < static_cast<Bits<T>>(count) ? sum * sum : Vec<T>{};
  }
  return sum_lanes(total);
}

// A sum of inner products loses digits where the fields cancel, and turns infinity into NaN.
// Results that fall this far below their diagonal part are computed again.
constexpr float kCancelled = 1.0f / 16;

template <class T>
void packed_forward(const View& f, const View& theta, bool squared, const View& out) {
  const auto finish = [&](Range rows, Range units, Block<T> diagonal, Block<T> sums) {
    for (Index r = 0; r < rows.size(); ++r) {
      // Negative or NaN where a result is cancelled or not finite.
      const auto margin = [](auto sum, auto part) { return sum - kCancelled * part + (sum - sum); };
      Vec<Bits<T>> sound = ~Vec<Bits<T>>{};
      for (Index d = 0; d < units.size(); d += kLanes<T>) {
        const Vec<T> part = load(diagonal[r] + d), sum = load(sums[r] + d) + part;
        store(sums[r] + d, sum);
        sound &= margin(sum, part) >= 0;
      }
      if (sum_lanes(sound) == -kLanes<T>) continue;
      for (Index d = 0; d < units.size(); ++d) {
        if (margin(sums[r][d], diagonal[r][d]) >= 0) continue;
        sums[r][d] = squared_norm<T>(f, theta, rows.begin + r, units.begin + d);
      }
    }
    write_norms(sums, squared, out, rows, units);
  };
  pairs_forward<T>(GramForm<T>{{f}, theta, kNone, kNone, {kNone, kNone}}, out, true, finish);
}

// Columns in one block of the direct route: with a panel of units, 24 KB of projections.
template <class T>
constexpr Index kColumns = 384 / sizeof(T);

// A block of the B * M columns of f, as values[field][column].
template <class T>
struct Columns {
  static constexpr Index pitch = padded<T>(kColumns<T>);
  Block<T> values;
  Index row[kColumns<T>];  // of each column, counted from rows.begin
  Range range, rows;

  // Calls body(row, m, column, count) for each run of columns that lies in one row.
  template <class Body>
  void for_runs(Index dim, Body body) const {
    for (Index b = rows.begin; b < rows.end; ++b) {
      const Index first = max(range.begin, b * dim), last = min(range.end, (b + 1) * dim);
      body(b, first - b * dim, first - range.begin, last - first);
    }
  }

  void read(const View& f, Range columns) {
    const Index dim = f.size[2];
    range = columns;
    rows = {range.begin / dim, ceil_div(range.end, dim)};
    for_runs(dim, [&](Index b, Index, Index column, Index count) {
      for (Index c = 0; c < count; ++c) row[column + c] = b - rows.begin;
    });
    if (dim == 1) return read_transposed(f, rows, all_columns(f), values);
    for_runs(dim, [view = f, to = values](Index b, Index m, Index column, Index count) {
      for (Index i = 0; i < view.size[1]; ++i) {
        read_run(view, b * view.stride[0] + i * view.stride[1] + m * view.stride[2], view.stride[2],
                 count, to[i] + column);
      }
    });
  }

  // Writes the gradient of these columns from `slopes`[column][field], overwriting the values.
  void write(Source<T> slopes, const View& df) const {
    const Index fields = df.size[1], dim = df.size[2];
    if (dim == 1) return fastrec::write<T>(slopes, df, rows, all_columns(df));
    transpose(slopes, range.size(), fields, values, true);
    for_runs(dim, [&, view = df, from = values](Index b, Index m, Index column, Index count) {
      for (Index i = 0; i < fields; ++i) {
        write_run(from[i] + column, count, view, (b * fields + i) * dim + m);
      }
    });
  }
};

// theta^T in panels.
template <class T>
struct Theta {
  Panels<T> panels;
  Buffer<T> values;
  explicit Theta(const View& theta) : panels(theta.size[1], theta.size[0]), values(panels.size) {
    const double work = 2 * kMoveCost * panels.size;
    for_tasks<T>(ceil_div(theta.size[0], kPanelUnits), work, 0, [&](Index panel, T*) {
      const Range units = all_rows(theta).from(panel * kPanelUnits, kPanelUnits);
      read_transposed(theta, units, all_columns(theta), at(units.begin));
    });
  }
  Block<T> at(Index unit) const { return panels.at(values, unit); }
};

// Whether the fields cancel in the units' projections, as when they share a large offset and each
// row of theta sums to zero. `gram` is the packed sum of the rows' inner products. For each unit,
// theta^T gram theta is compared with its diagonal part, and the ratios are averaged.
template <class T>
bool fields_cancel(const T* gram, const View& theta) {
  const Index units = theta.size[0], fields = theta.size[1];
  const Theta<T> weights(theta);
  const Buffer<T> memory(fields * (fields + kPanelUnits));
  const Block<T> square{memory, fields}, products{square[fields], kPanelUnits};
  for (Index i = 0; i < fields; ++i) square[i][i] = gram[i];
  for_distinct_pairs(
      fields, [&](Index pair, Index i, Index j) { square[i][j] = square[j][i] = gram[pair]; });
  Vec<T> ratios{};
  for (Index first = 0; first < units; first += kPanelUnits) {
    const Index count = min(kPanelUnits, units - first);
    const Block<T> panel = weights.at(first);
    multiply(as_is(square), panel, fields, count, fields, products, false);
    for (Index d = 0; d < count; d += kLanes<T>) {
      Vec<T> whole{}, diagonal{};
      for (Index i = 0; i < fields; ++i) {
        const Vec<T> weight = load(panel[i] + d);
        whole += weight * load(products[i] + d);
        diagonal += weight * weight * gram[i];
      }
      const auto real = (lane_numbers<T>() < static_cast<Bits<T>>(count - d)) & (diagonal > 0);
      // Rounding can leave a sum that has cancelled completely below zero.
      ratios += real ? diagonal / (whole < 0 ? -whole : whole) : Vec<T>{};
    }
  }
  return kCancelled * sum_lanes(ratios) > units;
}

// Returns whether the fields cancel. The gradient of theta is then a small difference of large
// inner products, and has lost digits that double precision would keep.
template <class T>
bool packed_backward(const SquareGrad& grad, const View& f, const View& theta, const View& df,
                     const View& dtheta) {
  const GramForm<T> form{{f}, theta, df, dtheta, grad};
  if (!given(dtheta) || std::is_same_v<T, double>) {
    pairs_backward<T>(form, given(df), given(dtheta));
    return false;
  }
  const Buffer<T> gram(pair_count(form.side));
  pairs_backward<T>(form, given(df), true, gram);
  return fields_cancel<T>(gram, theta);
}

inline double direct_work(const View& f, const View& theta) {
  return double(f.size[0]) * width(f) * (whole_vectors<float>(theta.size[0]) + 2 * kMoveCost);
}

// Adds the squares of a tile's columns to the rows that they belong to.
template <class T, int R, int V>
FASTREC_INLINE inline void add_squares(const Tile<T, R, V>& tile, const Index* row_of,
                                       Block<T> to) {
  Vec<T> squares[V] = {};
  unroll<R>([&](auto r) FASTREC_INLINE {
    unroll<V>([&](auto v) FASTREC_INLINE { squares[v] += tile.sums[r][v] * tile.sums[r][v]; });
    const Index row = row_of[tile.row + r];
    if (r + 1 < R && row_of[tile.row + r + 1] == row) return;
    unroll<V>([&](auto v) FASTREC_INLINE {
      T* sum = to[row] + tile.column + v * kLanes<T>;
      store(sum, load(sum) + squares[v]);
      squares[v] = Vec<T>{};
    });
  });
}

template <class T>
void direct_forward(const View& f, const View& theta, bool squared, const View& out) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2], units = theta.size[0];
  const Theta<T> weights(theta);
  const double work = direct_work(f, theta);
  const Index workers = workers_for(work, batch * ceil_div(units, kPanelUnits));
  // Units are shared out only where there are too few rows to go round.
  const Index groups = batch < 4 * workers ? workers : 1;
  const Index height = block_size(batch, workers / groups, kColumns<T> / dim);
  const Index span = block_size(units, groups, units, kPanelUnits), spans = ceil_div(units, span);
  const Index pitch = padded<T>(span), size = height * pitch + fields * Columns<T>::pitch;
  for_tasks<T>(ceil_div(batch, height) * spans, work, size, [&](Index task, T* scratch) {
    const Range rows = all_rows(f).from(task / spans * height, height);
    const Range own = all_rows(theta).from(task % spans * span, span);
    const Range all{rows.begin * dim, rows.end * dim};
    const Block<T> squares{scratch, pitch};
    clear(squares.data, height * pitch);
    Columns<T> columns;
    columns.values = {scratch + height * pitch, columns.pitch};
    const Index step = block_size(all.size(), 1, kColumns<T>);
    for (Index first = all.begin; first < all.end; first += step) {
      columns.read(f, all.from(first, step));
      for (Index d = own.begin; d < own.end; d += kPanelUnits) {
        const Block<T> to = squares.at(columns.rows.begin - rows.begin, d - own.begin);
        product(transposed(columns.values, coarse(f)), weights.at(d), columns.range.size(),
                own.from(d, kPanelUnits).size(), fields, {},
                [to, row = columns.row](const auto& tile)
                    FASTREC_INLINE { add_squares(tile, row, to); });
      }
    }
    write_norms(squares, squared, out, rows, own);
  });
}

template <class T>
void direct_backward(const SquareGrad& grad, const View& f, const View& theta, const View& df,
                     const View& dtheta) {
  const Index fields = f.size[1], units = theta.size[0], total = f.size[0] * f.size[2];
  const Theta<T> weights(theta);
  const Index pitch = whole_vectors<T>(fields);
  const Buffer<T> theta_rows(given(df) ? units * pitch : 0);
  if (given(df)) read_padded(theta, {0, units}, {0, fields}, Block<T>{theta_rows, pitch});
  const Index threads = workers_for(3 * direct_work(f, theta), ceil_div(total, kTileRows));
  // The copies of the gradient of theta never outweigh f.
  const Index workers = min(parts_for(total, threads), max(1, total / units / threads) * threads);
  const Index part_size = given(dtheta) ? weights.panels.size : 0;
  const Buffer<T> parts(workers * part_size);
  parallel(workers, [&](Index worker) {
    const Range own = share(total, worker, workers, kTileRows);
    constexpr Index block = kColumns<T> * kPanelUnits;
    const Buffer<T> scratch(2 * block + kColumns<T> * pitch + fields * Columns<T>::pitch);
    const Block<T> g{scratch, kPanelUnits}, dprojection{g.data + block, kPanelUnits};
    const Block<T> dcolumns{dprojection.data + block, pitch};
    Columns<T> columns;
    columns.values = {dcolumns[kColumns<T>], columns.pitch};
    for (Index first = own.begin; first < own.end; first += kColumns<T>) {
      columns.read(f, own.from(first, kColumns<T>));
      const Index count = columns.range.size();
      for (Index d = 0; d < units; d += kPanelUnits) {
        const Range panel = all_rows(theta).from(d, kPanelUnits);
        grad.read(columns.rows, panel, g);
        product(transposed(columns.values, coarse(f)), weights.at(d), count, panel.size(), fields,
                {}, [=, row = columns.row](const auto& tile) FASTREC_INLINE {
                  tile.each([&](Index column, Index unit, Vec<T> sum) FASTREC_INLINE {
                    store(dprojection[column] + unit, (sum + sum) * load(g[row[column]] + unit));
                  });
                });
        if (given(dtheta)) {
          multiply(as_is(columns.values, coarse(f)), dprojection, fields, panel.size(), count,
                   weights.panels.at(parts + worker * part_size, d), first > own.begin);
        }
        if (given(df)) {
          multiply(as_is(dprojection, coarse(f)), Block<T>{theta_rows + d * pitch, pitch}, count,
                   fields, panel.size(), dcolumns, d > 0);
        }
      }
      if (given(df)) columns.write(dcolumns, df);
    }
  });
  for (Index d = 0; given(dtheta) && d < units; d += kPanelUnits) {
    const Range panel = all_rows(theta).from(d, kPanelUnits);
    const Block<T> sums = weights.panels.at(parts, d);
    for (Index i = 0; i < fields; ++i) add_parts(sums[i], panel.size(), workers, part_size);
    write_transposed<T>(sums, dtheta, panel, {0, fields});
  }
}

}  // namespace

template <>
void Kernels<kIsa>::ipnn_forward(bool packed, View f, View theta, bool squared, View out) {
  const Index batch = f.size[0], fields = f.size[1], units = theta.size[0];
  expect_floats("f", f, {batch, fields, f.size[2]});
  expect_floats("theta", theta, {units, fields});
  expect_result("out", out, {batch, units});
  if (batch == 0 || units == 0 || width(f) == 0) return write_zeros(out);
  const auto run = [&]<class T>(T) {
    if (!packed && FewUnits<T>::suit(f, theta)) return FewUnits<T>(f, theta).forward(squared, out);
    (packed ? packed_forward<T> : direct_forward<T>)(f, theta, squared, out);
  };
  with_precision(run, f, theta, out);
}

template <>
bool Kernels<kIsa>::ipnn_backward(bool packed, View grad, View f, View theta, View norm, View df,
                                  View dtheta) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2], units = theta.size[0];
  expect_floats("f", f, {batch, fields, dim});
  expect_floats("theta", theta, {units, fields});
  expect_floats("grad", grad, {batch, units});
  if (given(norm)) expect_floats("norm", norm, {batch, units});
  expect_optional_result("df", df, {batch, fields, dim});
  expect_optional_result("dtheta", dtheta, {units, fields});
  if (batch == 0 || units == 0 || width(f) == 0) {
    write_zeros(df), write_zeros(dtheta);
    return false;
  }
  bool cancelled = false;
  const auto run = [&]<class T>(T) {
    static_assert(FewUnits<T>::kMostUnits <= kPanelUnits);
    const SquareGrad square{grad, norm};
    if (!packed && FewUnits<T>::suit(f, theta)) {
      const auto read = [&](Range rows, Block<T> to) { square.read(rows, {0, units}, to); };
      return FewUnits<T>(f, theta).backward(read, df, dtheta);
    }
    if (!packed) return direct_backward<T>(square, f, theta, df, dtheta);
    cancelled = packed_backward<T>(square, f, theta, df, dtheta);
  };
  with_precision(run, f, theta, grad, norm, df, dtheta);
  return cancelled;
}

}  // namespace fastrec
