// pair_kernel's by_pairs route, for full matrices.
//
// With few rows, reading the kernel is the cost. Threads split the pairs, so each matrix is read
// once, and serves as the B of a GEMM whose A is one field of every row.
#pragma once

#include "core/reduce.h"
#include "core/transpose.h"
#include "gemm/gemm.h"

namespace fastrec {
namespace {

template <class T>
class ByPairs {
 public:
  ByPairs(const View& f, const View& kernel)
      : kernel_(kernel),
        batch_(f.size[0]),
        fields_(f.size[1]),
        dim_(f.size[2]),
        ld_(round_to_vectors<T>(dim_)),
        pairs_(kernel.size[1]),
        workers_(worker_count((batch_ + kMoveCost) * pairs_ * dim_ * ld_, pairs_)),
        bf16_dot_(prefers_bf16_dot(kernel)),
        f_(fields_ * batch_ * ld_) {
    for (Index b = 0; b < batch_; ++b)
      read_padded(select_row(f, b), {0, fields_}, {0, dim_}, row(f_, b));
  }

  void forward(const View& out) const {
    const Buffer<T> results(batch_ * pairs_);
    parallel_for_parts(pairs_, workers_, 1, [&](Index, Range own_pairs, Workspace& workspace) {
      const Block<T> mapped = workspace.matrix<T>(batch_, ld_);  // f_j K
      for_pairs(own_pairs, workspace, [&](Index p, Index i, Index j, Block<const T> matrix) {
        gemm(row_major(field(f_, j), bf16_dot_), matrix, {batch_, dim_, dim_}, mapped,
             Update::overwrite);
        for (Index b = 0; b < batch_; ++b)
          results[b * pairs_ + p] = dot(mapped[b], field(f_, i)[b], dim_);
      });
    });
    write_values<T>(results, batch_ * pairs_, out, 0);
  }

  // With u = grad_out * f_i and v = grad_out * f_j:
  //     grad_f_i += v K        grad_f_j += u K^T        grad_K = f_j^T u
  void backward(const View& grad_out, const View& grad_f, const View& grad_kernel) const {
    const Buffer<T> grad(batch_ * pairs_);
    read_all<T>(grad_out, grad);
    const Partials<T> partials(workers_, given(grad_f) ? fields_ * batch_ * ld_ : 0);
    const auto run_part = [&](Range own_pairs, T* partial, Workspace& workspace) {
      const Block<T> u = workspace.matrix<T>(batch_, ld_), v = workspace.matrix<T>(batch_, ld_);
      const Block<T> scratch = workspace.matrix<T>(dim_, ld_);  // for K^T, and then for grad_K
      fill_zero(partial, partials.size());
      for_pairs(own_pairs, workspace, [&](Index p, Index i, Index j, Block<const T> matrix) {
        for (Index b = 0; b < batch_; ++b) {
          const T scale = grad[b * pairs_ + p], *f_i = field(f_, i)[b], *f_j = field(f_, j)[b];
          for (Index m = 0, end = dim_; m < end; m += kLanes<T>) {
            store(u[b] + m, scale * load(f_i + m));
            store(v[b] + m, scale * load(f_j + m));
          }
        }
        if (given(grad_f)) {
          gemm(row_major(v, bf16_dot_), matrix, {batch_, dim_, dim_}, field(partial, i),
               Update::add);
          transpose(matrix, dim_, dim_, scratch, Padding::zeros);
          gemm(row_major(u, bf16_dot_), scratch, {batch_, dim_, dim_}, field(partial, j),
               Update::add);
        }
        if (given(grad_kernel)) {
          const Range columns{p * dim_, (p + 1) * dim_};
          const Block<T> to = padded_output_block(grad_kernel, {0, dim_}, columns, scratch);
          gemm(transposed(field(f_, j), bf16_dot_), u, {dim_, dim_, batch_}, to, Update::overwrite);
          write<T>(to, grad_kernel, {0, dim_}, columns);
        }
      });
    };
    T* sums = parallel_reduce(partials, pairs_, 1, run_part);
    if (!given(grad_f)) return;
    for (Index b = 0; b < batch_; ++b)
      write<T>(row(sums, b), select_row(grad_f, b), {0, fields_}, {0, dim_});
  }

 private:
  // These return one field [B, M], or one row [N, M], of an array that is laid out as `f_` is.
  Block<T> field(T* array, Index i) const { return {array + i * batch_ * ld_, ld_}; }
  Block<T> row(T* array, Index b) const { return {array + b * ld_, batch_ * ld_}; }

  // Calls body(pair, i, j, matrix) for these pairs. The rows of one matrix lie far apart in the
  // kernel, so several matrices are copied side by side at a time. A vector that is loaded past the
  // end of a row holds values of the next matrix, in lanes whose results are dropped.
  template <class Body>
  void for_pairs(Range pairs, Workspace& workspace, Body body) const {
    constexpr Index kGroupValues = 4096;  // a group of matrices stays in L1
    const Index group_size = min(pairs_, ceil_div(kGroupValues, dim_ * dim_));
    const Block<T> matrices =
        workspace.matrix<T>(dim_, padded_ld<T>((group_size - 1) * dim_ + ld_));
    fill_zero(matrices.data, dim_ * matrices.ld);
    Index i = 0, j = pairs.begin + 1;
    for (Range group : Blocks{pairs, group_size}) {
      read(kernel_, {0, dim_}, {group.begin * dim_, group.end * dim_}, matrices);
      for (Index p = group.begin; p < group.end; ++p, ++j) {
        while (j >= fields_) {  // carries into the next row of the triangle, which starts at i + 1
          ++i;
          j += i + 1 - fields_;
        }
        body(p, i, j, matrices.at(0, (p - group.begin) * dim_));
      }
    }
  }

  const View& kernel_;
  const Index batch_, fields_, dim_, ld_, pairs_, workers_;
  const bool bf16_dot_;
  const Buffer<T> f_;  // [N][B][ld]
};

}  // namespace
}  // namespace fastrec
