// What becomes of a finished block of a GEMM, while it is still in cache:
//
//     out = dropout(relu(sums + bias + residual)), where each stage is optional.
#pragma once

#include "core/dropout.h"
#include "core/transpose.h"
#include "gemm/blocked/prefetcher.h"

namespace fastrec {
namespace {

constexpr Index kMaxEpilogueColumns = 256;

struct Epilogue {
  View out;
  bool transposed = false;      // whether `out` is the transpose; the other stages must then be off
  const float* bias = nullptr;  // padded to a whole vector
  View residual = kNone;
  bool relu = false;
  Dropout dropout{};

  void prefetch(BlockPrefetcher& prefetcher, Range rows, Range columns) const {
    if (transposed) return;
    prefetcher.add(residual, rows, columns);
    prefetcher.add(out, rows, columns);
  }

  // Finishes up to kMaxEpilogueColumns columns. `sums` is padded to whole vectors, and is spoiled.
  FASTREC_NOINLINE void apply(Block<float> sums, Range rows, Range columns) const {
    if (transposed) return write_transposed<float>(sums, out, columns, rows);
    if (!(bias || given(residual) || relu)) return write<float>(sums, out, rows, columns);
    const Block<float> result =
        out.dtype == DType::f32 ? output_block<float>(out, rows, columns, nullptr) : sums;
    const float* biases = bias ? bias + columns.begin : nullptr;
    float scratch[kMaxEpilogueColumns];
    for (Index r = 0, row = rows.begin; row < rows.end; ++r, ++row) {
      const float* added =
          given(residual) ? input_block(residual, {row, row + 1}, columns, scratch).data : nullptr;
      const std::uint32_t row_key = dropout.row_key(std::uint32_t(row));
      // The stages are captured by value, so that no store can change them.
      const auto finish = [=, has_relu = relu, drop = dropout](Index j,
                                                               Index valid) FASTREC_INLINE {
        Floats y = load(sums[r] + j);
        if (biases) y += load(biases + j);
        if (added) y += load_partial(added + j, valid);
        if (has_relu) y = y < 0 ? Floats{} : y;
        if (drop.active) y *= drop.factors<float>(row_key ^ unit_keys<float>(columns.begin + j));
        store_partial(result[r] + j, y, valid);
      };
      for_vectors<float>(columns.size(), finish);
    }
    write<float>(result, out, rows, columns);
  }
};

}  // namespace
}  // namespace fastrec
