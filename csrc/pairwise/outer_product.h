// The outer product x x^T as a packed triangle, and its gradient. Each vector lane holds one x, so
// x is [n][lane] and the triangle is [pair][lane].
#pragma once

#include "core/block.h"

namespace fastrec {
namespace {

// product[pair(i, j)] = x[i] * x[j], times `scale` off the diagonal.
template <class T>
void outer_product(Index n, const T* x, T scale, Block<T> product) {
  const auto at = [&](Index i) { return load(x + i * kLanes<T>); };
  for (Index i = 0, pair = n; i < n; ++i) {
    store(product[i], at(i) * at(i));
    const Vec<T> scaled = scale * at(i);
    for (Index j = i + 1; j < n; ++j) store(product[pair++], scaled * at(j));
  }
}

template <class T>
void outer_product_backward(Index n, const T* x, T scale, Block<T> grad_product, Block<T> grad_x) {
  const auto at = [&](Index i) { return load(x + i * kLanes<T>); };
  for (Index i = 0; i < n; ++i) store(grad_x[i], Vec<T>{});
  for (Index i = 0, pair = n; i < n; ++i) {
    const Vec<T> x_i = at(i);
    Vec<T> sum = load(grad_x[i]);
    for (Index j = i + 1; j < n; ++j, ++pair) {
      sum += load(grad_product[pair]) * at(j);
      store(grad_x[j], load(grad_x[j]) + load(grad_product[pair]) * x_i);
    }
    store(grad_x[i], scale * sum + 2 * load(grad_product[i]) * x_i);
  }
}

}  // namespace
}  // namespace fastrec
