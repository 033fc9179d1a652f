// What the passes of fm_dense share.
#pragma once

#include "core/io.h"

namespace fastrec {
namespace {

// A copy of v in rows of whole vectors, and each row's squared norm.
template <class T>
struct Factors {
  Index features, rank, ld;
  Buffer<T> values, squared_norms;

  explicit Factors(const View& v)
      : features(v.size[0]),
        rank(v.size[1]),
        ld(round_to_vectors<T>(rank)),
        values(features * ld),
        squared_norms(round_to_vectors<T>(features)) {
    read_padded(v, all_rows(v), all_columns(v), rows());
    fill_zero<T>(squared_norms, round_to_vectors<T>(features));
    for (Index i = 0; i < features; ++i) squared_norms[i] = dot(rows()[i], rows()[i], ld);
  }

  Block<T> rows() const { return {values, ld}; }
};

inline Index checked_largest(const View& largest_index, Index row, Index features) {
  const Index index = data<Index>(largest_index)[row];
  if (index < 0 || index >= features) throw_invalid("largest_index", "holds an index outside z");
  return index;
}

}  // namespace
}  // namespace fastrec
