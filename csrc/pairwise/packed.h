// out[b, d] = sum over pairs i <= j of term[b, i, j] * weight[d, i, j]
//
// The packed routes of ipnn and opnn are both this GEMM of [rows, pairs] by [pairs, units], which
// takes half the multiplications of the full square. The terms are never stored whole: they are
// built for one block of rows at a time, and multiplied while they are in cache.
//
// A Layer says how its terms and weights are made. It has these members:
//
//   n, rows, units        the sizes; there are triangle_size(n) pairs
//   row_work              the multiply-adds that the terms of one row take
//   bf16_dot              whether the GEMMs may use bf16 dot products
//   input, grad_out       the views that `load_rows` and `read_grad_out` read, for prefetching
//   read_grad_out(rows, units, to)              to[row][unit], for up to a panel of units
//
// Its other functions take at most one vector's worth of rows or units, which lie across the lanes:
//
//   row_scratch(workspace)                      returns the scratch of the next three
//   load_rows(rows, scratch)                    reads the input of these rows
//   terms(to, scratch)                          to[pair][row], for the loaded rows
//   write_grad_input(grad_terms, rows, scratch)        for the loaded rows
//   unit_scratch(workspace)                     returns the scratch of the next two
//   weights(units, to, scratch)                 to[pair][unit]
//   write_grad_weight(grad_weights, units, scratch)
#pragma once

#include "core/transpose.h"
#include "gemm/gemm.h"
#include "gemm/panels.h"
#include "pairwise/triangle.h"

namespace fastrec {
namespace {

// The most rows in a block. A panel of their gradient is a GEMM's B, and must stay in L1.
template <class T>
constexpr Index kMaxBlockRows = (kIsa == Isa::avx512 ? 512 : 384) / sizeof(T);
// A block of terms may always take this many values, and more only if the weights do too.
constexpr Index kTermBudget = 1 << 17;

// Calls body(units, scratch) in parallel for each vector's worth of units.
template <class T, class Layer, class Body>
void parallel_for_unit_vectors(const Layer& layer, Body body) {
  const double work = 4 * kMoveCost * triangle_size(layer.n) * layer.units;
  parallel_for_blocks(layer.units, work, kPanelColumns, [&](Range panel, Workspace& workspace) {
    const auto scratch = layer.unit_scratch(workspace);
    for (Range units : Blocks{panel, kLanes<T>}) body(units, scratch);
  });
}

template <class T, class Layer>
void pack_weights(const Layer& layer, const PanelLayout<T>& panels, T* to) {
  parallel_for_unit_vectors<T>(layer, [&](Range units, const auto& scratch) {
    layer.weights(units, panels.at(to, units.begin), scratch);
  });
}

// How the rows are cut into blocks.
template <class T>
struct RowBlocking {
  double work;
  Index workers, block_rows;
  Index terms_ld;  // of a block's terms, [pair][row]

  template <class Layer>
  explicit RowBlocking(const Layer& layer) {
    const Index pairs = triangle_size(layer.n);
    work = layer.rows *
           (double(pairs + kMoveCost) * round_to_vectors<T>(layer.units) + layer.row_work);
    workers = worker_count(work, ceil_div(layer.rows, kLanes<T>));
    const Index limit = min(kMaxBlockRows<T>, max(kTermBudget / max(pairs, 1), layer.units));
    block_rows =
        balanced_block_size(layer.rows, workers, {.limit = limit, .multiple = 2 * kLanes<T>});
    terms_ld = padded_ld<T>(block_rows);
  }
};

// Whether the pairs i == j are summed separately from the others.
enum class Diagonal { included, separate };

// Calls finish(rows, units, diagonal_sums, sums) for each block of the output, which `finish` must
// write. `diagonal_sums` is filled only if the diagonal is separate, and `sums` then lacks it.
template <class T, class Layer, class Finish>
void packed_pairs_forward(const Layer& layer, const View& out, Diagonal diagonal, Finish finish) {
  const Index pairs = triangle_size(layer.n);
  const PanelLayout<T> panels(pairs, layer.units);
  const Buffer<T> weights(panels.size);
  pack_weights<T>(layer, panels, weights);
  const RowBlocking<T> blocking(layer);
  const auto run_block = [&](Range rows, Workspace& workspace) {
    const Block<T> terms = workspace.matrix<T>(pairs, blocking.terms_ld);
    const Block<T> diagonal_sums = workspace.matrix<T>(rows.size(), kPanelColumns);
    const Block<T> out_scratch = workspace.matrix<T>(rows.size(), kPanelColumns);
    const auto scratch = layer.row_scratch(workspace);
    for (Range lane_rows : Blocks{rows, kLanes<T>}) {
      layer.load_rows(lane_rows, scratch);
      layer.terms(terms.at(0, lane_rows.begin - rows.begin), scratch);
    }
    for (Range units : Blocks{{0, layer.units}, kPanelColumns}) {
      const auto sum_pairs = [&](Index first, Index last, Block<T> to) {
        const Index k = balanced_block_size(last - first, 1, {.limit = 2 * kMaxBlockRows<T>});
        Index p = first;
        do {  // with no pairs, the one GEMM writes zeros
          gemm(transposed(terms.at(p, 0), layer.bf16_dot), panels.at(weights, units.begin).at(p, 0),
               {rows.size(), units.size(), min(k, last - p)}, to, add_if(p > first));
          p += k;
        } while (p < last);
      };
      const Block<T> sums = padded_output_block(out, rows, units, out_scratch);
      if (diagonal == Diagonal::separate) {
        sum_pairs(0, layer.n, diagonal_sums);
        sum_pairs(layer.n, pairs, sums);
      } else {
        sum_pairs(0, pairs, sums);
      }
      finish(rows, units, diagonal_sums, sums);
    }
  };
  parallel_for_blocks(layer.rows, blocking.work, blocking.block_rows, run_block);
}

}  // namespace
}  // namespace fastrec
