// The gradients of packed.h, which describes a Layer:
//
//   grad_terms[pair, b] = sum_d weight[pair, d] * grad_out[b, d]
//   grad_weights[pair, d] = sum_b term[pair, b] * grad_out[b, d]
//
// The terms are computed again, one block of rows at a time. The second sum is split-K over rows.
#pragma once

#include "core/reduce.h"
#include "pairwise/packed.h"

namespace fastrec {
namespace {

// Adds the terms of `count` rows to sums[pair][lane], each weighted by the trace of its row's
// terms. kernels/ipnn/packed.h reads from these sums whether the fields cancel. The trace lets
// the large rows, whose rounding errors matter most, count most.
template <class T>
void add_trace_weighted(Index n, Block<T> terms, Index count, T* sums) {
  Vec<T> trace{};
  for (Index i = 0; i < n; ++i) trace += load(terms[i]);
  trace = first_lanes<T>(count) ? trace : Vec<T>{};
  for (Index pair = 0; pair < triangle_size(n); ++pair, sums += kLanes<T>) {
    store(sums, load(sums) + trace * load(terms[pair]));
  }
}

// What one worker computes. A null pointer leaves that step out.
template <class T>
struct BackwardPart {
  Range rows;
  T* weights = nullptr;       // packed; they give the gradient of these rows' input
  T* grad_weights = nullptr;  // receives these rows' partial sum, for `units` only
  Range units = {0, 0};
  T* trace_weighted = nullptr;  // accumulates `add_trace_weighted`; needs `grad_weights`
};

template <class T, class Layer>
void run_backward_part(const Layer& layer, const RowBlocking<T>& blocking, BackwardPart<T> part) {
  const Index pairs = triangle_size(layer.n), block_rows = blocking.block_rows;
  const PanelLayout<T> panels(pairs, layer.units);
  Workspace workspace;
  const Block<T> terms = workspace.matrix<T>(pairs, blocking.terms_ld);
  const Block<T> grad = workspace.matrix<T>(block_rows, kPanelColumns);
  const Block<T> grad_t = workspace.matrix<T>(kPanelColumns, block_rows);
  const auto scratch = layer.row_scratch(workspace);
  for (Range rows : Blocks{part.rows, block_rows}) {
    if (part.weights) {
      RowPrefetcher prefetcher(layer.input, rows);
      for (Range units : Blocks{{0, layer.units}, kPanelColumns}) {
        layer.read_grad_out(rows, units, grad);
        transpose(grad, rows.size(), units.size(), grad_t, Padding::zeros);
        gemm(row_major(panels.at(part.weights, units.begin), layer.bf16_dot), grad_t,
             {pairs, rows.size(), units.size()}, terms, add_if(units.begin > 0), &prefetcher);
      }
    }
    // `terms` holds their gradient here, and the terms overwrite it as it is used up.
    for (Range lane_rows : Blocks{rows, kLanes<T>}) {
      const Block<T> lane_terms = terms.at(0, lane_rows.begin - rows.begin);
      layer.load_rows(lane_rows, scratch);
      if (part.weights) layer.write_grad_input(lane_terms, lane_rows, scratch);
      if (part.grad_weights) layer.terms(lane_terms, scratch);
      if (part.trace_weighted) {
        add_trace_weighted(layer.n, lane_terms, lane_rows.size(), part.trace_weighted);
      }
    }
    if (!part.grad_weights) continue;
    RowPrefetcher prefetcher(layer.grad_out, part.rows.subrange(rows.end, block_rows));
    for (Range units : Blocks{part.units, kPanelColumns}) {
      layer.read_grad_out(rows, units, grad);
      gemm(row_major(terms, layer.bf16_dot), grad, {pairs, units.size(), rows.size()},
           panels.at(part.grad_weights, units.begin), add_if(rows.begin > part.rows.begin),
           &prefetcher);
    }
  }
}

// Computes the gradients that are needed. There must be at least one row and one unit. Along with
// the weights' gradient, trace_weighted[pair] can receive the sum of `add_trace_weighted`.
template <class T, class Layer>
void packed_pairs_backward(const Layer& layer, bool needs_input, bool needs_weights,
                           T* trace_weighted = nullptr) {
  const Index pairs = triangle_size(layer.n);
  const PanelLayout<T> panels(pairs, layer.units);
  const RowBlocking<T> blocking(layer);
  const Index workers = blocking.workers;
  // Each worker has a partial of the weights' gradient, unless those would outweigh the data.
  const Index budget = max(layer.rows * (layer.n + layer.units), 8 * kTermBudget);
  const Index affordable = max(1, budget / max(panels.size, 1));
  const Index parts = needs_weights ? min(split_k_count(layer.rows, workers), affordable) : 0;
  const Buffer<T> weights(needs_input ? panels.size : 0);
  const Partials<T> grad_weights(parts, panels.size);
  const Partials<T> traces(parts, trace_weighted ? pairs * kLanes<T> : 0);
  for (Index part = 0; part < parts; ++part) fill_zero(traces[part], traces.size());
  const auto weights_part = [&](Index part, Range units) {
    return BackwardPart<T>{
        .rows = even_part(layer.rows, part, parts, kLanes<T>),
        .grad_weights = grad_weights[part],
        .units = units,
        .trace_weighted = trace_weighted && units.begin == 0 ? traces[part] : nullptr};
  };

  if (needs_input) pack_weights<T>(layer, panels, weights);
  if (needs_input && parts >= workers) {
    parallel_workers(parts, [&](Index part) {
      BackwardPart<T> both = weights_part(part, {0, layer.units});
      both.weights = weights;
      run_backward_part(layer, blocking, both);
    });
  } else {
    // Each gradient gets a pass of its own. Workers that share a partial split its units.
    if (needs_input) {
      parallel_workers(workers, [&](Index worker) {
        const Range rows = even_part(layer.rows, worker, workers, kLanes<T>);
        run_backward_part(layer, blocking, BackwardPart<T>{.rows = rows, .weights = weights});
      });
    }
    if (!needs_weights) return;
    const Index groups = min(max(1, workers / parts), ceil_div(layer.units, kPanelColumns));
    parallel_workers(parts * groups, [&](Index worker) {
      const Range units = even_part(layer.units, worker % groups, groups, kPanelColumns);
      run_backward_part(layer, blocking, weights_part(worker / groups, units));
    });
  }

  if (trace_weighted) {
    const T* sums = traces.reduce();
    for (Index p = 0; p < pairs; ++p) trace_weighted[p] = sum_lanes(load(sums + p * kLanes<T>));
  }
  parallel_for_unit_vectors<T>(layer, [&](Range units, const auto& scratch) {
    const Block<T> sums = panels.at(grad_weights[0], units.begin);
    for (Index p = 0; p < pairs; ++p) grad_weights.reduce(sums[p], kLanes<T>);
    layer.write_grad_weight(sums, units, scratch);
  });
}

}  // namespace
}  // namespace fastrec
