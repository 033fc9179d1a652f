// A batch taken one vector of rows at a time, transposed, for rows too short to fill the lanes.
#pragma once

#include "transpose.h"

namespace fastrec {
namespace {

// Calls body(x, g, to, scratch) in parallel, with each value of the rows as a whole vector: x of
// `input`, g of `grad` unless that is None, and `to` to be filled for `result`.
template <class T, class Body>
void for_lanewise(const View& input, const View& grad, const View& result, double row_cost,
                  Index scratch_size, Body body) {
  constexpr Index lanes = kLanes<T>, kTaskValues = 16384;
  const Index batch = input.size[0], size = width(input) + width(grad) + width(result);
  const double work = batch * (row_cost + 2 * kMoveCost * size);
  const Index span = block_size(batch, workers_for(work, batch), kTaskValues / max(size, 1), lanes);
  for_tasks<T>(
      ceil_div(batch, span), work, size * lanes + scratch_size, [&](Index task, T* scratch) {
        const Block<T> x{scratch, lanes}, g{x[width(input)], lanes}, to{g[width(grad)], lanes};
        for (Index b = task * span; b < min(batch, (task + 1) * span); b += lanes) {
          const Range rows = all_rows(input).from(b, lanes);
          read_transposed(input, rows, all_columns(input), x);
          if (given(grad)) read_transposed(grad, rows, all_columns(grad), g);
          body(x.data, g.data, to.data, to[width(result)]);
          write_transposed<T>(to, result, rows, all_columns(result));
        }
      });
}

}  // namespace
}  // namespace fastrec
