// The packed layout of a GEMM's operand B.
#pragma once

#include "core/block.h"

namespace fastrec {
namespace {

// About 96 rows of a panel this wide, or 24 KB in float32, stay in L1 while A streams past.
constexpr Index kPanelColumns = 64;

// A [rows, columns] matrix that is stored as consecutive row-major panels of kPanelColumns columns.
template <class T>
struct PanelLayout {
  Index rows, ld;
  Index size;  // of all panels together, in values

  PanelLayout(Index row_count, Index columns)
      : rows(row_count),
        ld(min(kPanelColumns, round_to_vectors<T>(columns))),
        size(rows * ld * ceil_div(columns, kPanelColumns)) {}

  // Returns the block from this column to the end of its panel, in the matrix stored at `base`.
  Block<T> at(T* base, Index column) const {
    return {base + column / kPanelColumns * rows * ld + column % kPanelColumns, ld};
  }
};

}  // namespace
}  // namespace fastrec
