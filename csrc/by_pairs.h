// pair_kernel for few rows or long embeddings. The lanes lie along the kernel's last axis, and
// threads share out the pairs, so each matrix is read once.
#pragma once

#include "product.h"
#include "transpose.h"
#include "triangle.h"

namespace fastrec {
namespace {

template <class T>
class ByPairs {
 public:
  // Where the two routes were measured to cross.
  static bool suits(const View& f, const View& kernel) {
    const Index batch = f.size[0], dim = f.size[2];
    return kernel.size[0] > 6 && batch <= min(dim * dim / 8, min(512, 32 * kernel.size[1]));
  }

  ByPairs(const View& f, const View& kernel)
      : kernel_(kernel),
        batch_(f.size[0]),
        fields_(f.size[1]),
        dim_(f.size[2]),
        wide_(whole_vectors<T>(dim_)),
        pairs_(kernel.size[1]),
        workers_(workers_for((batch_ + kMoveCost) * pairs_ * dim_ * wide_, pairs_)),
        rounds_(coarse(kernel)),
        f_(fields_ * batch_ * wide_) {
    for (Index b = 0; b < batch_; ++b) {
      read_padded(slice(f, b), {0, fields_}, {0, dim_}, Block<T>{f_ + b * wide_, batch_ * wide_});
    }
  }

  void forward(const View& out) const {
    const Buffer<T> sums(batch_ * pairs_);
    parallel(workers_, [&](Index worker) {
      const Buffer<T> scratch(batch_ * wide_);
      const Block<T> mapped{scratch, wide_};
      for_pairs(worker, [&](Index p, Index i, Index j, Block<const T> matrix) {
        multiply(as_is(field(f_, j), rounds_), matrix, batch_, dim_, dim_, mapped, false);
        for (Index b = 0; b < batch_; ++b)
          sums[b * pairs_ + p] = dot(mapped[b], field(f_, i)[b], dim_);
      });
    });
    write_run<T>(sums, batch_ * pairs_, out, 0);
  }

  // With u = grad * f_i and v = grad * f_j:  df_i += v K,  df_j += u K^T,  dK = f_j^T u.
  void backward(const View& grad, const View& df, const View& dkernel) const {
    const Index part_size = given(df) ? fields_ * batch_ * wide_ : 0;
    const Buffer<T> scales(batch_ * pairs_), parts(workers_ * part_size);
    read_all<T>(grad, scales);
    parallel(workers_, [&](Index worker) {
      const Buffer<T> scratch((2 * batch_ + dim_) * wide_);
      const Block<T> u{scratch, wide_}, v{u[batch_], wide_}, square{v[batch_], wide_};
      T* slopes = parts + worker * part_size;
      clear(slopes, part_size);
      for_pairs(worker, [&](Index p, Index i, Index j, Block<const T> matrix) {
        for (Index b = 0; b < batch_; ++b) {
          const T g = scales[b * pairs_ + p], *first = field(f_, i)[b], *second = field(f_, j)[b];
          for (Index m = 0, end = dim_; m < end; m += kLanes<T>) {
            store(u[b] + m, g * load(first + m)), store(v[b] + m, g * load(second + m));
          }
        }
        if (given(df)) {
          multiply(as_is(v, rounds_), matrix, batch_, dim_, dim_, field(slopes, i), true);
          transpose(matrix, dim_, dim_, square, true);
          multiply(as_is(u, rounds_), square, batch_, dim_, dim_, field(slopes, j), true);
        }
        if (!given(dkernel)) return;
        const Block<T> to = place_padded(dkernel, {0, dim_}, columns(p), square);
        multiply(transposed(field(f_, j), rounds_), u, dim_, dim_, batch_, to, false);
        write<T>(to, dkernel, {0, dim_}, columns(p));
      });
    });
    add_parts<T>(parts, part_size, workers_, part_size);
    for (Index b = 0; given(df) && b < batch_; ++b) {
      write<T>({parts + b * wide_, batch_ * wide_}, slice(df, b), {0, fields_}, {0, dim_});
    }
  }

 private:
  Block<T> field(T* all, Index i) const { return {all + i * batch_ * wide_, wide_}; }
  Range columns(Index pair) const { return {pair * dim_, (pair + 1) * dim_}; }

  // Calls body(pair, i, j, matrix) for a worker's pairs. Matrices are copied some at a time, as the
  // rows of one lie far apart. What follows a row is another's, and stays in lanes that are
  // dropped.
  template <class Body>
  void for_pairs(Index worker, Body body) const {
    constexpr Index kGroupValues = 4096;
    const Range own = share(pairs_, worker, workers_);
    const Index group = min(pairs_, ceil_div(kGroupValues, dim_ * dim_));
    const Index pitch = padded<T>((group - 1) * dim_ + wide_);
    const Buffer<T> scratch(dim_ * pitch);
    const Block<T> matrices{scratch, pitch};
    clear<T>(scratch, dim_ * pitch);
    Index i = 0, j = own.begin + 1;
    for (Index first = own.begin; first < own.end; first += group) {
      const Range some = own.from(first, group);
      read(kernel_, {0, dim_}, {first * dim_, some.end * dim_}, matrices);
      for (Index p = first; p < some.end; ++p, ++j) {
        while (j >= fields_) j += ++i + 1 - fields_;
        body(p, i, j, matrices.at(0, (p - first) * dim_));
      }
    }
  }

  const View& kernel_;
  const Index batch_, fields_, dim_, wide_, pairs_, workers_;
  const bool rounds_;
  const Buffer<T> f_;  // [N][B][M], padded
};

}  // namespace
}  // namespace fastrec
