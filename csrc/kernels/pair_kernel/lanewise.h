// pair_kernel's lanewise route.
//
// A block of rows of f is transposed to [N * M][row]. The matrices of the pairs (i, j), (i, j + 1),
// ... are stacked into one tall matrix, so one GEMM applies them all to field i. The rows (j, a) of
// its result then line up with those of the transposed f.
#pragma once

#include "core/reduce.h"
#include "core/transpose.h"
#include "gemm/gemm.h"
#include "kernels/pair_kernel/small_matrices.h"

namespace fastrec {
namespace {

template <class T>
constexpr Index kMaxBlockRows = 256 / sizeof(T);  // whole GEMM tiles, in four cache lines
constexpr Index kStackRows = 96;  // of the tall matrix in one GEMM, whose result then takes 24 KB
constexpr int kRowVectors = 4;    // independent sums, to cover the latency of an FMA

// `count` consecutive pairs (i, j), (i, j + 1), ..., of which the first has the index `pair`.
struct PairGroup {
  Index i, j, pair, count;
};

// The kernel, copied to [pair][a][c], and the sizes of a call.
template <class T>
struct StackedKernel {
  Index batch, fields, dim, pairs;
  Index matrix_rows;  // of one pair's matrix: M, or 1 if it is diagonal
  bool bf16_dot;
  bool diagonal = matrix_rows == 1;
  Index group_size = max(1, kStackRows / dim);
  double work = double(batch) * pairs * (dim * (matrix_rows + 4) + 2 * kMoveCost);
  Index workers = worker_count(work, ceil_div(batch, kLanes<T>));
  Index block_rows =
      balanced_block_size(batch, workers, {.limit = kMaxBlockRows<T>, .multiple = 2 * kLanes<T>});
  Buffer<T> values{pairs * matrix_rows * dim};

  StackedKernel(const View& f, const View& kernel)
      : batch(f.size[0]),
        fields(f.size[1]),
        dim(f.size[2]),
        pairs(kernel.size[1]),
        matrix_rows(kernel.size[0]),
        bf16_dot(prefers_bf16_dot(kernel)) {
    constexpr Index kTaskValues = 4096;  // read in order from each row of the kernel
    const double copy_work = 2 * kMoveCost * pairs * matrix_rows * dim;
    const auto run_task = [&](Range own_pairs, Workspace&) {
      const View view = kernel;  // a local copy stays in registers
      for (Index a = 0; a < matrix_rows; ++a) {
        for (Index p = own_pairs.begin; p < own_pairs.end; ++p) {
          read_values<T>(view, a * view.stride[0] + p * view.stride[1], view.stride[2], dim,
                         matrix(p) + a * dim);
        }
      }
    };
    parallel_for_blocks(pairs, copy_work, ceil_div(kTaskValues, dim), run_task);
  }

  T* matrix(Index pair) const { return values + pair * matrix_rows * dim; }

  // `f_t` is a block of rows of f, as [N * M][row].
  SmallPairs<T> small_pairs(PairGroup group, Block<T> f_t, Index rows) const {
    return {matrix(group.pair), f_t.at(group.i * dim, 0), f_t.at(group.j * dim, 0), group.count,
            rows};
  }

  // Calls body(group) for groups that cover all pairs, in order.
  template <class Body>
  void for_groups(Body body) const {
    Index pair = 0;
    for (Index i = 0; i < fields; ++i) {
      for (Range partners : Blocks{{i + 1, fields}, group_size}) {
        body(PairGroup{i, partners.begin, pair, partners.size()});
        pair += partners.size();
      }
    }
  }
};

// Calls body(first_row, V) for each V vectors' worth of rows, where V is a constant.
template <class T, class Body>
FASTREC_INLINE inline void for_row_vectors(Index rows, Body body) {
  for (Index b = 0; b < rows; b += kRowVectors * kLanes<T>) {
    with_constant<kRowVectors>(ceil_div(rows - b, kLanes<T>),
                               [&](auto V) FASTREC_INLINE { body(b, V); });
  }
}

// to[b] = sum_a x[a][b] * y[a][b], with each term times weights[a] if `weighted`.
template <bool weighted, class T>
FASTREC_INLINE inline void column_dots(const T* weights, Block<T> x, Block<T> y, Index dim,
                                       Index rows, T* to) {
  for_row_vectors<T>(rows, [=](Index b, auto count) FASTREC_INLINE {
    constexpr int V = count;
    Vec<T> sums[V] = {};
    for (Index a = 0; a < dim; ++a) {
      unroll<V>([&](auto v) FASTREC_INLINE {
        const Vec<T> x_a = load(x[a] + b + v * kLanes<T>);
        sums[v] += (weighted ? weights[a] * x_a : x_a) * load(y[a] + b + v * kLanes<T>);
      });
    }
    unroll<V>([&](auto v) FASTREC_INLINE { store(to + b + v * kLanes<T>, sums[v]); });
  });
}

// These two write to[k][b] for the `count` pairs of a group, whose fields j start at `f_j`.
template <class T>
FASTREC_NOINLINE void diagonal_scores(const T* weights, Block<T> f_i, Block<T> f_j, Index count,
                                      Index dim, Index rows, Block<T> to) {
  for (Index k = 0; k < count; ++k)
    column_dots<true>(weights + k * dim, f_i, f_j.at(k * dim, 0), dim, rows, to[k]);
}

template <class T>
FASTREC_NOINLINE void matrix_scores(Block<T> mapped, Block<T> f_j, Index count, Index dim,
                                    Index rows, Block<T> to) {
  for (Index k = 0; k < count; ++k)
    column_dots<false, T>(nullptr, mapped.at(k * dim, 0), f_j.at(k * dim, 0), dim, rows, to[k]);
}

template <class T>
void lanewise_forward(const StackedKernel<T>& kernel, const View& f, const View& out) {
  const Index fields = kernel.fields, dim = kernel.dim, ld = kernel.block_rows;
  const auto run_task = [&](Range rows, Workspace& workspace) {
    const Block<T> f_t = workspace.matrix<T>(fields * dim, ld);
    const Block<T> results = workspace.matrix<T>(fields, ld);  // [j][row], for one i
    const Block<T> mapped = workspace.matrix<T>(kernel.group_size * dim, ld);  // K f_i
    read_transposed(f, rows, all_columns(f), f_t);
    kernel.for_groups([&](PairGroup group) {
      const Block<T> f_i = f_t.at(group.i * dim, 0);
      const Block<T> f_j = f_t.at(group.j * dim, 0), to = results.at(group.j, 0);
      if (kernel.diagonal) {
        diagonal_scores(kernel.matrix(group.pair), f_i, f_j, group.count, dim, rows.size(), to);
      } else if (dim <= kMaxRegisterDim) {
        with_constant<kMaxRegisterDim>(dim, [&](auto M) {
          small_matrix_scores<M, T>(kernel.small_pairs(group, f_t, rows.size()), to);
        });
      } else {
        gemm(MatrixA<T>{kernel.matrix(group.pair), dim, 1, kernel.bf16_dot}, f_i,
             {group.count * dim, rows.size(), dim}, mapped, Update::overwrite);
        matrix_scores(mapped, f_j, group.count, dim, rows.size(), to);
      }
      if (group.j + group.count < fields) return;
      // This was the last group of field i, so all of that field's pairs can be written.
      const Index end = group.pair + group.count, partners = fields - group.i - 1;
      write_transposed<T>(results.at(group.i + 1, 0), out, rows, {end - partners, end});
    });
  };
  parallel_for_blocks(kernel.batch, kernel.work, kernel.block_rows, run_task);
}

// One block of rows in the backward pass. A gradient that is not needed has null data.
template <class T>
struct BackwardBlock {
  Block<T> f, grad_f;    // [N * M][row]
  Block<T> grad_out;     // [pair][row]
  Block<T> grad_kernel;  // [pair * matrix_rows + a][c]
  Index rows;
};

// Does the work of `matrix_backward` for diagonal matrices, element by element.
template <class T>
FASTREC_NOINLINE void diagonal_backward(const StackedKernel<T>& kernel,
                                        const BackwardBlock<T> block, PairGroup group) {
  const Index dim = kernel.dim;
  for (Index k = 0; k < group.count; ++k) {
    const Index pair = group.pair + k;
    const T *grad = block.grad_out[pair], *weights = kernel.matrix(pair);
    for (Index m = 0; m < dim; ++m) {
      const Index x = group.i * dim + m, y = (group.j + k) * dim + m;
      const T weight = weights[m];
      Vec<T> sum{};
      for (Index b = 0; b < block.rows; b += kLanes<T>) {
        const Vec<T> u = load(grad + b) * load(block.f[y] + b), f_i = load(block.f[x] + b);
        sum += u * f_i;
        if (!block.grad_f.data) continue;
        store(block.grad_f[x] + b, load(block.grad_f[x] + b) + weight * u);
        store(block.grad_f[y] + b, load(block.grad_f[y] + b) + weight * load(grad + b) * f_i);
      }
      if (block.grad_kernel.data) block.grad_kernel[pair][m] += sum_lanes(sum);
    }
  }
}

// Does the work of `small_matrix_gradients` by GEMMs. The scratch `u` first holds K f_i.
template <class T>
void large_matrix_gradients(const StackedKernel<T>& kernel, const BackwardBlock<T> block,
                            const PairGroup group, Block<T> u) {
  const Index dim = kernel.dim, stack_rows = group.count * dim;
  const Block<T> stack{kernel.matrix(group.pair), dim};
  if (block.grad_f.data) {
    gemm(row_major(stack, kernel.bf16_dot), block.f.at(group.i * dim, 0),
         {stack_rows, block.rows, dim}, u, Update::overwrite);
  }
  for (Index k = 0; k < group.count; ++k) {
    for_row_vectors<T>(block.rows, [=](Index b, auto count) FASTREC_INLINE {
      constexpr int V = count;
      Vec<T> grad[V];
      unroll<V>([&](auto v) FASTREC_INLINE {
        grad[v] = load(block.grad_out[group.pair + k] + b + v * kLanes<T>);
      });
      for (Index row = k * dim; row < (k + 1) * dim; ++row) {
        const Index at = (group.j * dim + row) * block.f.ld + b;  // the same in f and grad_f
        T* u_row = u[row] + b;
        unroll<V>([&](auto v) FASTREC_INLINE {
          constexpr int lane = v * kLanes<T>;
          if (block.grad_f.data) {
            T* to = block.grad_f.data + at + lane;
            store(to, load(to) + grad[v] * load(u_row + lane));
          }
          store(u_row + lane, grad[v] * load(block.f.data + at + lane));
        });
      }
    });
  }
  if (block.grad_f.data) {
    gemm(transposed(stack, kernel.bf16_dot), u, {dim, block.rows, stack_rows},
         block.grad_f.at(group.i * dim, 0), Update::add);
  }
}

// With u = grad_out * f_j:  grad_f_j += grad_out * (K f_i),  grad_f_i += K^T u,  grad_K += u f_i^T.
// `f_i_by_row` is field i as [row][M].
template <class T>
void matrix_backward(const StackedKernel<T>& kernel, const BackwardBlock<T> block,
                     ConstBlock<T> f_i_by_row, const PairGroup group, Block<T> u) {
  const Index dim = kernel.dim;
  if (block.grad_f.data && dim <= kMaxRegisterDim) {
    with_constant<kMaxRegisterDim>(dim, [&](auto M) {
      small_matrix_gradients<M, T>(
          kernel.small_pairs(group, block.f, block.rows), block.grad_out.at(group.pair, 0),
          block.grad_f.at(group.i * dim, 0), block.grad_f.at(group.j * dim, 0), u);
    });
  } else {
    large_matrix_gradients(kernel, block, group, u);
  }
  if (block.grad_kernel.data) {
    gemm(row_major(u, kernel.bf16_dot), f_i_by_row, {group.count * dim, dim, block.rows},
         block.grad_kernel.at(group.pair * dim, 0), Update::add);
  }
}

// The kernel's gradient is split-K over the rows.
template <class T>
void lanewise_backward(const StackedKernel<T>& kernel, const View& grad_out, const View& f,
                       const View& grad_f, const View& grad_kernel) {
  const Index dim = kernel.dim, ld = kernel.block_rows, size = row_size(f);
  const Index dim_ld = round_to_vectors<T>(dim);
  const Partials<T> partials(kernel.workers,
                             given(grad_kernel) ? kernel.pairs * kernel.matrix_rows * dim_ld : 0);
  const auto run_part = [&](Index part, Range own_rows, Workspace& workspace) {
    const Block<T> f_t = workspace.matrix<T>(size, ld);
    const Block<T> grad_f_t = given(grad_f) ? workspace.matrix<T>(size, ld) : Block<T>{};
    const Block<T> grad_out_t = workspace.matrix<T>(kernel.pairs, ld);
    const Block<T> u = workspace.matrix<T>(kernel.group_size * dim, ld);
    const Block<T> f_i_by_row = workspace.matrix<T>(kernel.block_rows, dim_ld);
    const Block<T> partial{given(grad_kernel) ? partials[part] : nullptr, dim_ld};
    fill_zero(partial.data, partials.size());
    for (Range rows : Blocks{own_rows, kernel.block_rows}) {
      read_transposed(f, rows, {0, size}, f_t);
      read_transposed(grad_out, rows, all_columns(grad_out), grad_out_t);
      if (given(grad_f)) fill_zero(grad_f_t.data, size * ld);
      const BackwardBlock<T> block{f_t, {grad_f_t.data, ld}, grad_out_t, partial, rows.size()};
      kernel.for_groups([&](PairGroup group) {
        if (kernel.diagonal) return diagonal_backward(kernel, block, group);
        if (group.j == group.i + 1 && given(grad_kernel)) {
          read_padded(f, rows, {group.i * dim, (group.i + 1) * dim}, f_i_by_row);
        }
        matrix_backward(kernel, block, f_i_by_row, group, u);
      });
      if (given(grad_f)) write_transposed<T>(grad_f_t, grad_f, rows, {0, size});
    }
  };
  parallel_for_parts(kernel.batch, partials.count(), kLanes<T>, run_part);
  if (!given(grad_kernel)) return;
  // The partials are large, so they are reduced in parallel, on their way to the layout
  // [a][pair][c].
  const double work = kMoveCost * partials.count() * partials.size();
  parallel_for(kernel.matrix_rows, work, [&](Index a, Workspace&) {
    for (Index p = 0; p < kernel.pairs; ++p) {
      T* sums = partials[0] + (p * kernel.matrix_rows + a) * dim_ld;
      partials.reduce(sums, dim_ld);
      write_values(sums, dim, grad_kernel, (a * kernel.pairs + p) * dim);
    }
  });
}

}  // namespace
}  // namespace fastrec
