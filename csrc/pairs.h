// out[b, d] = sum over pairs i <= j of term[b, i, j] * weight[d, i, j], and its gradients.
//
// Both product layers are such a sum, with half the multiplications of the full square. The terms
// are built for one block of rows at a time, with rows across the lanes, and used while in cache.
// A Form describes one layer. Each of its functions handles at most one vector of rows or units:
//
//   side, rows, units               the sizes; there are side * (side + 1) / 2 pairs
//   scratch_size, row_cost          the scratch that its functions need, and their work for a row
//   rounds                          whether its products may be `coarse`
//   input(), incoming()             the views that `prepare` and `read_grad` read
//   weights(units, to, scratch)     to[pair][unit]
//   prepare(rows, scratch)          reads the rows for the next two
//   terms(to, scratch)              to[pair][row]
//   input_grad(from, rows, scratch)      takes the gradient of the terms
//   weight_grad(from, units, scratch)    takes the gradient of the weights
//   read_grad(rows, units, to)      to[row][unit], for a block of any size
#pragma once

#include "product.h"
#include "transpose.h"
#include "triangle.h"

namespace fastrec {
namespace {

// to[pair(i, j)] = x[i] * x[j] in every lane, times `scale` off the diagonal.
template <class T>
void pair_products(Index side, const T* x, T scale, Block<T> to) {
  const auto at = [&](Index i) { return load(x + i * kLanes<T>); };
  for (Index i = 0, pair = side; i < side; ++i) {
    store(to[i], at(i) * at(i));
    const Vec<T> left = scale * at(i);
    for (Index j = i + 1; j < side; ++j) store(to[pair++], left * at(j));
  }
}

// The gradient of x from that of its pair products.
template <class T>
void pair_products_grad(Index side, const T* x, T scale, Block<T> grad, Block<T> dx) {
  const auto at = [&](Index i) { return load(x + i * kLanes<T>); };
  for (Index i = 0; i < side; ++i) store(dx[i], Vec<T>{});
  for (Index i = 0, pair = side; i < side; ++i) {
    const Vec<T> own = at(i);
    Vec<T> sum = load(dx[i]);
    for (Index j = i + 1; j < side; ++j, ++pair) {
      sum += load(grad[pair]) * at(j);
      store(dx[j], load(dx[j]) + load(grad[pair]) * own);
    }
    store(dx[i], scale * sum + 2 * load(grad[i]) * own);
  }
}

// Every product here has a right operand of about 96 x 64 floats, which stays in the first-level
// cache while the left one streams past.
constexpr Index kPanelUnits = 64;
template <class T>
constexpr Index kPairRows = (kIsa == Isa::avx512 ? 512 : 384) / sizeof(T);
// A block of terms may always take this many values, and more only if the weights do.
constexpr Index kTermBudget = 1 << 17;

// A [pairs, units] matrix stored in panels of kPanelUnits columns.
template <class T>
struct Panels {
  Index pairs, pitch, size;
  Panels(Index height, Index units)
      : pairs(height),
        pitch(min(kPanelUnits, whole_vectors<T>(units))),
        size(pairs * pitch * ceil_div(units, kPanelUnits)) {}
  Block<T> at(T* base, Index unit) const {
    return {base + unit / kPanelUnits * pairs * pitch + unit % kPanelUnits, pitch};
  }
};

// Calls body(units, scratch) in parallel for each vector of units.
template <class T, class Form, class Body>
void for_unit_vectors(const Form& form, Body body) {
  const Range units{0, form.units};
  const double work = 4 * kMoveCost * pair_count(form.side) * form.units;
  for_tasks<T>(ceil_div(form.units, kPanelUnits), work, form.scratch_size,
               [&](Index panel, T* scratch) {
                 const Range own = units.from(panel * kPanelUnits, kPanelUnits);
                 for (Index d = own.begin; d < own.end; d += kLanes<T>) {
                   body(own.from(d, kLanes<T>), scratch);
                 }
               });
}

template <class T, class Form>
void pack_weights(const Form& form, const Panels<T>& panels, T* to) {
  for_unit_vectors<T>(form, [&](Range units, T* scratch) {
    form.weights(units, panels.at(to, units.begin), scratch);
  });
}

// How the rows are cut, and the scratch for one block of them.
template <class T>
struct RowBlocks {
  double work;
  Index workers, height, count, pitch, terms_size;
  template <class Form>
  explicit RowBlocks(const Form& form) {
    const Index pairs = pair_count(form.side);
    work = form.rows * (double(pairs + kMoveCost) * whole_vectors<T>(form.units) + form.row_cost);
    workers = workers_for(work, ceil_div(form.rows, kLanes<T>));
    const Index most = min(kPairRows<T>, max(kTermBudget / max(pairs, 1), form.units));
    height = block_size(form.rows, workers, most, 2 * kLanes<T>);
    count = ceil_div(form.rows, height);
    pitch = padded<T>(height);
    terms_size = pairs * pitch;
  }
};

// Calls finish(rows, units, diagonal, rest) with the two parts of each block of the result: the
// sums over the pairs i == j and over the others. With `split` off, all is in `rest`.
template <class T, class Form, class Finish>
void pairs_forward(const Form& form, const View& out, bool split, Finish finish) {
  const Panels<T> panels(pair_count(form.side), form.units);
  const Buffer<T> weights(panels.size);
  pack_weights<T>(form, panels, weights);
  const RowBlocks<T> blocks(form);
  const Index out_size = blocks.height * kPanelUnits;
  const Index size = blocks.terms_size + 2 * out_size + form.scratch_size;
  for_tasks<T>(blocks.count, blocks.work, size, [&](Index block, T* memory) {
    const Block<T> terms{memory, blocks.pitch}, diagonal{memory + blocks.terms_size, kPanelUnits};
    const Block<T> spare{diagonal.data + out_size, kPanelUnits};
    T* scratch = spare.data + out_size;
    const Range rows = Range{0, form.rows}.from(block * blocks.height, blocks.height);
    for (Index b = rows.begin; b < rows.end; b += kLanes<T>) {
      form.prepare(rows.from(b, kLanes<T>), scratch);
      form.terms(terms.at(0, b - rows.begin), scratch);
    }
    for (Index d = 0; d < form.units; d += kPanelUnits) {
      const Range units = Range{0, form.units}.from(d, kPanelUnits);
      const Block<T> rest = place_padded(out, rows, units, spare);
      const auto sum = [&](Index first, Index last, Block<T> to) {
        const Index depth = block_size(last - first, 1, 2 * kPairRows<T>);
        for (Index p = first; p == first || p < last; p += depth) {
          multiply(transposed(terms.at(p, 0), form.rounds), panels.at(weights, d).at(p, 0),
                   rows.size(), units.size(), min(depth, last - p), to, p > first);
        }
      };
      if (split) sum(0, form.side, diagonal);
      sum(split ? form.side : 0, panels.pairs, rest);
      finish(rows, units, diagonal, rest);
    }
  });
}

// Adds the terms of `count` rows, each times the sum of its row's diagonal terms, to sums[pair].
template <class T>
void add_trace_weighted(Index side, Block<T> terms, Index count, T* sums) {
  Vec<T> trace{};
  for (Index i = 0; i < side; ++i) trace += load(terms[i]);
  trace = lane_numbers<T>() < static_cast<Bits<T>>(count) ? trace : Vec<T>{};
  for (Index pair = 0; pair < pair_count(side); ++pair, sums += kLanes<T>) {
    store(sums, load(sums) + trace * load(terms[pair]));
  }
}

// One worker's part of the backward pass: the input gradient of `rows` if `weights` is given, and
// their share of the weight gradient of `units` if `weight_sums` is. With that, it can also add
// their trace-weighted terms to `term_sums`, which has a vector for each pair.
template <class T, class Form>
void pairs_backward_part(const Form& form, const RowBlocks<T>& blocks, Range rows, Range units,
                         T* weights, T* weight_sums, T* term_sums) {
  const Panels<T> panels(pair_count(form.side), form.units);
  const Index grad_size = blocks.height * kPanelUnits;
  const Buffer<T> memory(blocks.terms_size + 2 * grad_size + form.scratch_size);
  const Block<T> terms{memory, blocks.pitch}, grad{memory + blocks.terms_size, kPanelUnits};
  const Block<T> grad_by_unit{grad.data + grad_size, blocks.height};
  T* scratch = grad_by_unit.data + grad_size;
  for (Index first = rows.begin; first < rows.end; first += blocks.height) {
    const Range block = rows.from(first, blocks.height);
    Lookahead ahead(form.input(), block);
    for (Index d = 0; weights && d < form.units; d += kPanelUnits) {
      const Range panel = Range{0, form.units}.from(d, kPanelUnits);
      form.read_grad(block, panel, grad);
      transpose(grad, block.size(), panel.size(), grad_by_unit, true);
      multiply(as_is(panels.at(weights, d), form.rounds), grad_by_unit, panels.pairs, block.size(),
               panel.size(), terms, d > 0, &ahead);
    }
    // The terms take the place of their own gradient, one vector of rows after another.
    for (Index b = block.begin; b < block.end; b += kLanes<T>) {
      const Range some = block.from(b, kLanes<T>);
      form.prepare(some, scratch);
      if (weights) form.input_grad(terms.at(0, b - first), some, scratch);
      if (weight_sums) form.terms(terms.at(0, b - first), scratch);
      if (term_sums) add_trace_weighted(form.side, terms.at(0, b - first), some.size(), term_sums);
    }
    ahead = Lookahead(form.incoming(), rows.from(block.end, blocks.height));
    for (Index d = units.begin; weight_sums && d < units.end; d += kPanelUnits) {
      const Range panel = units.from(d, kPanelUnits);
      form.read_grad(block, panel, grad);
      multiply(as_is(terms, form.rounds), grad, panels.pairs, panel.size(), block.size(),
               panels.at(weight_sums, d), first > rows.begin, &ahead);
    }
  }
}

// There is at least one row and one unit. With the weight gradient, `term_totals`[pair] can receive
// the sum of all rows' trace-weighted terms.
template <class T, class Form>
void pairs_backward(const Form& form, bool for_input, bool for_weights, T* term_totals = nullptr) {
  const Panels<T> panels(pair_count(form.side), form.units);
  const RowBlocks<T> blocks(form);
  const Index workers = blocks.workers;
  // Each worker sums the weight gradient of its own rows, unless those copies would outweigh the
  // data. Then the units are shared out as well, in a pass of their own.
  const Index budget = max(form.rows * (form.side + form.units), 8 * kTermBudget);
  const Index parts =
      for_weights ? min(parts_for(form.rows, workers), max(1, budget / max(panels.size, 1))) : 0;
  const Buffer<T> weights(for_input ? panels.size : 0), sums(parts * panels.size);
  const Index term_size = term_totals ? panels.pairs * kLanes<T> : 0;
  const Buffer<T> term_sums(parts * term_size);
  clear<T>(term_sums, parts * term_size);
  const auto term_part = [&](Index part) {
    return term_totals ? term_sums + part * term_size : nullptr;
  };
  const bool together = for_input && parts >= workers;
  const auto rows = [&](Index part, Index of) { return share(form.rows, part, of, kLanes<T>); };
  if (for_input) {
    pack_weights<T>(form, panels, weights);
    const Index count = together ? parts : workers;
    parallel(count, [&](Index part) {
      pairs_backward_part<T>(form, blocks, rows(part, count), {0, form.units}, weights,
                             together ? sums + part * panels.size : nullptr,
                             together ? term_part(part) : nullptr);
    });
  }
  if (!for_weights) return;
  if (!together) {
    const Index groups = min(max(1, workers / parts), ceil_div(form.units, kPanelUnits));
    parallel(parts * groups, [&](Index worker) {
      const Index part = worker / groups;
      pairs_backward_part<T>(
          form, blocks, rows(part, parts), share(form.units, worker % groups, groups, kPanelUnits),
          nullptr, sums + part * panels.size, worker % groups ? nullptr : term_part(part));
    });
  }
  add_parts<T>(term_sums, term_size, parts, term_size);
  for (Index p = 0; term_totals && p < panels.pairs; ++p) {
    term_totals[p] = sum_lanes(load(term_sums + p * kLanes<T>));
  }
  for_unit_vectors<T>(form, [&](Range units, T* scratch) {
    const Block<T> total = panels.at(sums, units.begin);
    for (Index p = 0; p < panels.pairs; ++p) add_parts(total[p], kLanes<T>, parts, panels.size);
    form.weight_grad(total, units, scratch);
  });
}

}  // namespace
}  // namespace fastrec
