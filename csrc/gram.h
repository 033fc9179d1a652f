// The inner products of a row's fields, with rows across the lanes so that a small M wastes none.
#pragma once

#include "product.h"
#include "triangle.h"

namespace fastrec {
namespace {

// Works on one vector of rows at a time, transposed into `x`. Pairs are in the order of triangle.h,
// which without `diagonal` starts at the pairs i < j.
template <class T, bool diagonal>
struct Gram {
  static constexpr int lanes = kLanes<T>;
  const View& f;
  Index side = f.size[1], dim = f.size[2], skipped = diagonal ? 0 : side;
  Index square_size = side * side * lanes;
  double row_cost = (side + 2 * kMoveCost) * side * dim;

  // to[pair][row]
  void terms(Block<T> to, const T* x) const {
    const Left<T> fields{x, dim * lanes, lanes};
    const auto emit = [to, n = side, first = skipped](Index i, Index j, Vec<T> sum) FASTREC_INLINE {
      if (i < j + diagonal) store(to[pair_index(n, i, j) - first], sum);
    };
    for (Index i = 0; i < side; i += kLanewiseTile) {
      lanewise_product(fields, fields, Range{0, side}.from(i, kLanewiseTile), {i + !diagonal, side},
                       dim, emit);
    }
  }

  // From the gradient of the terms to that of f.
  void gradient(Block<const T> from, const T* x, T* dx, T* scratch) const {
    const Block<T> result{dx, lanes}, square{scratch, lanes};
    for (Index i = 0; i < side; ++i) {
      store(square[i * side + i], diagonal ? 2 * load(from[i]) : Vec<T>{});
    }
    for_distinct_pairs(side, [=, n = side, first = skipped](Index pair, Index i, Index j) {
      const Vec<T> value = load(from[pair - first]);
      store(square[i * n + j], value);
      store(square[j * n + i], value);
    });
    lanewise_product(Left<T>{square.data, side * lanes, lanes}, Left<T>{x, lanes, dim * lanes},
                     {0, side}, {0, dim}, side,
                     [result, m = dim](Index i, Index j, Vec<T> sum)
                         FASTREC_INLINE { store(result[i * m + j], sum); });
  }
};

}  // namespace
}  // namespace fastrec
