// The by_features route of fm_dense's backward pass, for a few rows. Threads split the features,
// and the lanes lie along k, so v and its gradient are each passed over once, in order.
#pragma once

#include "kernels/fm_dense/common.h"

namespace fastrec {
namespace {

template <class T>
void backward_by_features(const View& grad_out, const View& z, const View& v, const View& rest_sum,
                          const View& largest_index, const View& grad_z, const View& grad_v) {
  constexpr Index kTaskValues = 16384;  // of v: enough that scheduling a task costs little
  const Index batch = z.size[0], features = z.size[1], rank = v.size[1];
  const Index ld = round_to_vectors<T>(rank);
  const Index* largest = data<Index>(largest_index);
  Workspace shared;
  const Block<T> rest = shared.matrix<T>(batch, ld);
  const Block<T> s = shared.matrix<T>(batch, ld);
  const Block<T> z_copy = shared.matrix<T>(batch, features);  // grad_z overwrites it
  T* grad = shared.array<T>(batch);
  read_all<T>(grad_out, grad);
  read_all<T>(z, z_copy.data);
  read_padded(rest_sum, {0, batch}, {0, rank}, rest);
  for (Index b = 0; b < batch; ++b) {
    const Index i = checked_largest(largest_index, b, features);
    read_padded(v, {i, i + 1}, {0, rank}, s.at(b, 0));
    for (Index c = 0; c < rank; ++c) s[b][c] = rest[b][c] + z_copy[b][i] * s[b][c];
  }
  const double work = (4 * batch + 2 * kMoveCost) * features * ld;
  const auto run_task = [&](Range own_features, Workspace& workspace) {
    T* v_i = workspace.array<T>(ld);
    T* grad_v_i = workspace.array<T>(ld);
    for (Index i = own_features.begin; i < own_features.end; ++i) {
      read_padded(v, {i, i + 1}, {0, rank}, Block<T>{v_i, ld});
      for (Index b = 0; b < batch; ++b) {
        const bool is_largest = i == largest[b];
        const T* sum = is_largest ? rest[b] : s[b];
        const T z_in_sum = is_largest ? 0 : z_copy[b][i];
        const T scale = grad[b] * z_copy[b][i];
        Vec<T> dots{};
        for (Index c = 0, end = rank; c < end; c += kLanes<T>) {
          const Vec<T> others = load(sum + c) - z_in_sum * load(v_i + c);
          dots += others * load(v_i + c);
          store(grad_v_i + c, (b > 0 ? load(grad_v_i + c) : Vec<T>{}) + scale * others);
        }
        z_copy[b][i] = grad[b] * sum_lanes(dots);
      }
      if (given(grad_v)) write_values(grad_v_i, rank, grad_v, i * rank);
    }
  };
  parallel_for_blocks(features, work, ceil_div(kTaskValues, ld), run_task);
  if (given(grad_z)) write_values(z_copy.data, batch * features, grad_z, 0);
}

}  // namespace
}  // namespace fastrec
