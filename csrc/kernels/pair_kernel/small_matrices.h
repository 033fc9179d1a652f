// The work of pair_kernel's lanewise route on matrices so small that field i fits in registers.
// A GEMM whose K is only M would spend most of its time starting and storing tiles.
#pragma once

#include "core/block.h"

namespace fastrec {
namespace {

// The backward pass holds field i and its gradient, and needs four more registers.
constexpr int kMaxRegisterDim = kIsa == Isa::avx512 ? 14 : 6;

// The `count` pairs (i, j), (i, j + 1), ... of a block of rows. Fields are [M][row].
template <class T>
struct SmallPairs {
  const T* matrices;  // [pair][a][c]
  Block<const T> f_i, f_j;
  Index count, rows;
};

// to[pair][row] = f_j^T K f_i
template <int M, class T>
FASTREC_NOINLINE void small_matrix_scores(const SmallPairs<T> pairs, Block<T> to) {
  for (Index b = 0; b < pairs.rows; b += kLanes<T>) {
    Vec<T> f_i[M];
    unroll<M>([&](auto c) FASTREC_INLINE { f_i[c] = load(pairs.f_i[c] + b); });
    const T *weights = pairs.matrices, *f_j = pairs.f_j.data + b;
    for (Index k = 0; k < pairs.count; ++k) {
      Vec<T> sums[M] = {};  // K^T f_j, whose M independent sums cover the latency of an FMA
      for (int a = 0; a < M; ++a, weights += M, f_j += pairs.f_j.ld) {
        const Vec<T> value = load(f_j);
        unroll<M>([&](auto c) FASTREC_INLINE { sums[c] += weights[c] * value; });
      }
      Vec<T> score{};
      unroll<M>([&](auto c) FASTREC_INLINE { score += sums[c] * f_i[c]; });
      store(to[k] + b, score);
    }
  }
}

// Writes u = grad_out * f_j, adds grad_out * (K f_i) to grad_f_j, and adds K^T u to grad_f_i.
template <int M, class T>
FASTREC_NOINLINE void small_matrix_gradients(const SmallPairs<T> pairs, Block<const T> grad_out,
                                             Block<T> grad_f_i, Block<T> grad_f_j, Block<T> u) {
  for (Index b = 0; b < pairs.rows; b += kLanes<T>) {
    Vec<T> f_i[M], sums[M] = {};
    unroll<M>([&](auto c) FASTREC_INLINE { f_i[c] = load(pairs.f_i[c] + b); });
    const T* weights = pairs.matrices;
    for (Index k = 0; k < pairs.count; ++k) {
      const Vec<T> grad = load(grad_out[k] + b);
      for (Index row = k * M; row < (k + 1) * M; ++row, weights += M) {
        const Vec<T> scaled = grad * load(pairs.f_j[row] + b);
        Vec<T> mapped{};
        unroll<M>([&](auto c) FASTREC_INLINE {
          mapped += weights[c] * f_i[c];
          sums[c] += weights[c] * scaled;
        });
        store(u[row] + b, scaled);
        store(grad_f_j[row] + b, load(grad_f_j[row] + b) + grad * mapped);
      }
    }
    unroll<M>([&](auto c)
                  FASTREC_INLINE { store(grad_f_i[c] + b, load(grad_f_i[c] + b) + sums[c]); });
  }
}

}  // namespace
}  // namespace fastrec
