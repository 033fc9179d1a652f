// Contiguous scratch for some rows of the weight and of each state, in which one loop over whole
// vectors serves any width. Narrow rows share a vector.
#pragma once

#include "embedding/table.h"
#include "kernels/update_rows/rule.h"

namespace fastrec {
namespace {

// The weight and the states, each [V, M]. A state that the optimizer does not have is None.
using Tensors = View[kTensors];

inline Index count_given(const Tensors& tensors) {
  Index count = 0;
  for (const View& tensor : tensors) count += given(tensor);
  return count;
}

template <class T>
class RowBlocks {
 public:
  // Each block holds `size` values. They start as zeros, since the lanes past the last row take
  // part in the arithmetic and must not hold subnormals.
  RowBlocks(const Tensors& tensors, Index size, Workspace& workspace)
      : tensors_(tensors), size_(padded_ld<T>(size)) {
    for (int t = 0; t < kTensors; ++t) {
      blocks[t] = given(tensors[t]) ? workspace.array<T>(size_) : nullptr;
    }
    grad = workspace.array<T>(size_);
    fill_zero(grad, size_);
    clear();
  }

  T* blocks[kTensors];  // null for a tensor that is None
  T* grad;

  // Fills the blocks of the weight and the states with zeros.
  void clear() const {
    for (T* block : blocks) {
      if (block) fill_zero(block, size_);
    }
  }

  // Copies the table rows `rows[k]` to row k of each block, for every k in `places`. Meanwhile it
  // prefetches the `upcoming` rows that follow them in `rows`. `lanes` is at most the width.
  template <int lanes>
  void gather(const Index* rows, Range places, Range upcoming) const {
    for (int t = 0; t < kTensors; ++t) {
      if (!blocks[t]) continue;
      const Table<T> table(tensors_[t]);
      for (Index k = upcoming.begin; k < upcoming.end; ++k) table.prefetch_row(rows[k]);
      T* to = blocks[t] + places.begin * table.dim;
      for (Index k = places.begin; k < places.end; ++k, to += table.dim) {
        if (table.in_place) {
          copy_vectors<lanes>(table[rows[k]], table.dim, to);
        } else {
          table.read(rows[k], to);
        }
      }
    }
  }

  // Copies the first `count` rows of each block back to the table rows `rows`.
  template <int lanes>
  void scatter(const Index* rows, Index count) const {
    for (int t = 0; t < kTensors; ++t) {
      if (!blocks[t]) continue;
      const Table<T> table(tensors_[t]);
      const T* from = blocks[t];
      for (Index k = 0; k < count; ++k, from += table.dim) {
        if (table.in_place) {
          copy_vectors<lanes>(from, table.dim, table[rows[k]]);
        } else {
          table.write(from, rows[k]);
        }
      }
    }
  }

 private:
  const Tensors& tensors_;
  const Index size_;
};

}  // namespace
}  // namespace fastrec
