// The gemm route of fm_dense's backward pass. Let Z be z with a zero for each row's largest term,
// and let S [B, k] be grad_out * s. For every other term:
//
//     grad_z = S @ v^T - grad_out * Z * ||v_i||^2
//     grad_v = (S^T @ Z)^T - v_i * sum_b grad_out * Z^2
//
// The features lie across the lanes in both GEMMs, since k is often small. grad_v is split-K over
// the rows. The largest terms are handled one row at a time.
#pragma once

#include "core/reduce.h"
#include "core/transpose.h"
#include "gemm/gemm.h"
#include "kernels/fm_dense/common.h"

namespace fastrec {
namespace {

// The three sums over rows that make up grad_v. They lie in one array, to be reduced together.
template <class T>
struct GradVSums {
  Block<T> product;  // S^T @ Z, [k][feature]
  T* squares;        // sum_b grad_out * Z^2, [feature]
  Block<T> largest;  // the gradient from the largest terms, [feature][k]

  GradVSums(T* memory, const Factors<T>& factors)
      : product{memory, padded_ld<T>(factors.features)},
        squares(product[factors.rank]),
        largest{product[factors.rank + 1], factors.ld} {}

  static Index size(const Factors<T>& factors) {
    return (factors.rank + 1) * padded_ld<T>(factors.features) + factors.features * factors.ld;
  }
};

// sums[i] += sum_r weights[r] * z[r][i]^2
template <class T>
FASTREC_INLINE inline void add_weighted_squares(const T* weights, Block<T> z, Index rows,
                                                Index features, T* sums) {
  constexpr int kVectors = 4;  // independent sums, to cover the latency of an FMA
  for (Index i = 0; i < features; i += kVectors * kLanes<T>) {
    with_constant<kVectors>(ceil_div(features - i, kLanes<T>), [&](auto count) FASTREC_INLINE {
      constexpr int V = count;
      Vec<T> totals[V] = {};
      for (Index r = 0; r < rows; ++r) {
        unroll<V>([&](auto c) FASTREC_INLINE {
          const Vec<T> value = load(z[r] + i + c * kLanes<T>);
          totals[c] += weights[r] * value * value;
        });
      }
      unroll<V>([&](auto c) FASTREC_INLINE {
        T* to = sums + i + c * kLanes<T>;
        store(to, load(to) + totals[c]);
      });
    });
  }
}

template <class T>
void write_grad_v(const GradVSums<T>& sums, const Factors<T>& factors, const View& grad_v) {
  const Index features = factors.features, rank = factors.rank;
  const Buffer<T> memory(features * factors.ld);
  const Block<T> result{memory, factors.ld}, v = factors.rows(), largest = sums.largest;
  transpose(sums.product, rank, features, result, Padding::zeros);
  for (Index i = 0; i < features; ++i) {
    for (Index c = 0; c < rank; c += kLanes<T>) {
      const Vec<T> self_pairs = sums.squares[i] * load(v[i] + c);
      store(result[i] + c, load(result[i] + c) - self_pairs + load(largest[i] + c));
    }
  }
  write<T>(result, grad_v, {0, features}, {0, rank});
}

template <class T>
void backward_gemm(const View& grad_out, const View& z, const View& v, const View& rest_sum,
                   const View& largest_index, const View& grad_z, const View& grad_v) {
  constexpr Index kBlockRows = 8 * kTileRows;  // the K of grad_v's GEMM
  constexpr Index kMinWorkerRows = kBlockRows / 2;
  constexpr Index kBlocksPerFlush = 4;  // a running sum over more would lose accuracy
  const Index batch = z.size[0], features = z.size[1], rank = v.size[1],
              ld = padded_ld<T>(features);
  const bool bf16_dot = prefers_bf16_dot(v);
  const Factors<T> factors(v);
  const Buffer<T> v_t_memory(given(grad_z) ? rank * ld : 0);
  const Block<T> v_t{v_t_memory, ld};
  if (given(grad_z)) transpose(factors.rows(), features, rank, v_t, Padding::zeros);
  const double work = 2.0 * batch * features * (rank + kMoveCost);
  const Index sums_size = given(grad_v) ? GradVSums<T>::size(factors) : 0;
  const Partials<T> partials(worker_count(work, ceil_div(batch, kMinWorkerRows)), sums_size);

  const auto run_part = [&](Range own_rows, T* partial, Workspace& workspace) {
    const Index block_rows = min(kBlockRows, own_rows.size());
    const Block<T> z_rest = workspace.matrix<T>(block_rows, ld);
    const Block<T> grad_z_scratch = workspace.matrix<T>(block_rows, ld);
    const Block<T> s = workspace.matrix<T>(block_rows, factors.ld);
    T* unflushed = workspace.array<T>(sums_size);
    const GradVSums<T> sums(unflushed, factors);
    fill_zero(partial, sums_size);
    fill_zero(unflushed, sums_size);
    Index blocks_done = 0;
    for (Range rows : Blocks{own_rows, block_rows}) {
      T grad[kBlockRows], grad_z_largest[kBlockRows];
      read(grad_out, rows, {0, 1}, Block<T>{grad, 1});
      read_padded(z, rows, {0, features}, z_rest);
      read_padded(rest_sum, rows, {0, rank}, s);
      // Takes out each row's largest term, computes its gradients, and turns rest_sum into S.
      for (Index r = 0; r < rows.size(); ++r) {
        const Index i = checked_largest(largest_index, rows.begin + r, features);
        const T z_largest = z_rest[r][i];
        z_rest[r][i] = 0;
        Vec<T> dots{};
        for (Index c = 0; c < rank; c += kLanes<T>) {
          const Vec<T> rest = grad[r] * load(s[r] + c), factor = load(factors.rows()[i] + c);
          dots += rest * factor;
          store(s[r] + c, rest + grad[r] * z_largest * factor);
          if (!given(grad_v)) continue;
          T* to = sums.largest[i] + c;
          store(to, load(to) + z_largest * rest);
        }
        grad_z_largest[r] = sum_lanes(dots);
      }
      if (given(grad_z)) {
        const Block<T> to = padded_output_block(grad_z, rows, {0, features}, grad_z_scratch);
        const T *row_grad = grad, *squared_norms = factors.squared_norms;
        const auto epilogue = [=](const auto& tile) FASTREC_INLINE {
          tile.for_each([&](Index r, Index i, Vec<T> sum) FASTREC_INLINE {
            store(to[r] + i, sum - row_grad[r] * load(z_rest[r] + i) * load(squared_norms + i));
          });
        };
        gemm_with_epilogue(row_major(s, bf16_dot), v_t, {rows.size(), features, rank}, to,
                           epilogue);
        const Index* largest = data<Index>(largest_index) + rows.begin;
        for (Index r = 0; r < rows.size(); ++r) to[r][largest[r]] = grad_z_largest[r];
        write<T>(to, grad_z, rows, {0, features});
      }
      if (!given(grad_v)) continue;
      gemm(transposed(s, bf16_dot), z_rest, {rank, features, rows.size()}, sums.product,
           Update::add);
      add_weighted_squares<T>(grad, z_rest, rows.size(), features, sums.squares);
      if (++blocks_done % kBlocksPerFlush == 0 || rows.end == own_rows.end) {
        for (Index i = 0; i < sums_size; ++i) {
          partial[i] += unflushed[i];
          unflushed[i] = 0;
        }
      }
    }
  };
  T* total = parallel_reduce(partials, batch, kTileRows, run_part);
  if (given(grad_v)) write_grad_v(GradVSums<T>(total, factors), factors, grad_v);
}

}  // namespace
}  // namespace fastrec
