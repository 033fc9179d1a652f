// What ipnn's routes share.
#pragma once

#include "core/transpose.h"
#include "gemm/panels.h"

namespace fastrec {
namespace {

// Writes a block of the output from its squared norms, which it may overwrite.
template <class T>
void write_norms(Block<T> squares, bool squared, const View& out, Range rows, Range units) {
  if (!squared) {
    for (Index r = 0; r < rows.size(); ++r) {
      for (Index d = 0; d < units.size(); ++d) squares[r][d] = square_root(squares[r][d]);
    }
  }
  write<T>(squares, out, rows, units);
}

// The gradient with respect to the squared norms. If the output was the norm itself, `norm` is that
// output, and the gradient is grad_out / (2 norm), or zero where the norm is zero.
struct SquaredNormGrad {
  const View &grad_out, &norm;

  // Reads up to a panel of units, padded with zeros to a whole vector.
  template <class T>
  void read(Range rows, Range units, Block<T> to) const {
    read_padded(grad_out, rows, units, to);
    if (!given(norm)) return;
    T scratch[kPanelColumns];
    for (Index r = 0; r < rows.size(); ++r) {
      const T* norms = input_block(norm, rows.subrange(rows.begin + r, 1), units, scratch).data;
      for (Index d = 0; d < units.size(); d += kLanes<T>) {
        const Vec<T> value = load_partial(norms + d, units.size() - d);
        store(to[r] + d, value == 0 ? Vec<T>{} : load(to[r] + d) / (2 * value));
      }
    }
  }
};

// theta^T [N, D], packed into panels as a GEMM's B.
template <class T>
struct PackedTheta {
  PanelLayout<T> layout;
  Buffer<T> values;

  explicit PackedTheta(const View& theta)
      : layout(theta.size[1], theta.size[0]), values(layout.size) {
    const double work = 2 * kMoveCost * layout.size;
    parallel_for_blocks(theta.size[0], work, kPanelColumns, [&](Range units, Workspace&) {
      read_transposed(theta, units, all_columns(theta), panel(units.begin));
    });
  }

  Block<T> panel(Index first_unit) const { return layout.at(values, first_unit); }
};

}  // namespace
}  // namespace fastrec
