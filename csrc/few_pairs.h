// pair_kernel for too few rows to fill the lanes, which lie along the kernel's last axis instead.
// Threads share out the pairs, so each matrix is read once, where it lies.
#pragma once

#include "block.h"
#include "triangle.h"

namespace fastrec {
namespace {

template <class T>
class FewRows {
 public:
  static bool suit(const View& f, const View& kernel) {
    const Index dim = f.size[2];
    return kernel.size[0] > 1 && f.size[0] * ceil_div(dim, kLanes<T>) * (dim + 4) < dim * (dim + 8);
  }

  FewRows(const View& f, const View& kernel)
      : kernel_(kernel),
        batch_(f.size[0]),
        fields_(f.size[1]),
        dim_(f.size[2]),
        wide_(whole_vectors<T>(dim_)),
        pairs_(kernel.size[1]),
        group_(min(pairs_, ceil_div(kGroupValues, dim_ * dim_))),
        workers_(workers_for((4 * batch_ + kMoveCost) * pairs_ * dim_ * wide_, pairs_)),
        f_(batch_ * width(f)) {
    read_all<T>(f, f_);
  }

  void forward(const View& out) const {
    const Buffer<T> sums(batch_ * pairs_);
    parallel(workers_, [&, dim = dim_](Index worker) {
      const auto pair = [&](Index p, Index i, Index j, Block<const T> matrix, T*) FASTREC_INLINE {
        for (Index b = 0; b < batch_; ++b) {
          const T *first = field(b, i), *second = field(b, j);
          Vec<T> total{};
          for_vectors<T>(dim, [&](Index c, Index left) FASTREC_INLINE {
            Vec<T> even{}, odd{};
            for (Index a = dim % 2; a < dim; a += 2) {
              even += second[a] * load_some(matrix[a] + c, left);
              odd += second[a + 1] * load_some(matrix[a + 1] + c, left);
            }
            if (dim % 2) even += second[0] * load_some(matrix[0] + c, left);
            total += lane_numbers<T>() < Bits<T>(left) ? (even + odd) * load_some(first + c, left)
                                                       : Vec<T>{};
          });
          sums[b * pairs_ + p] = sum_lanes(total);
        }
      };
      for_pairs(worker, kNone, pair);
    });
    write_run<T>(sums, batch_ * pairs_, out, 0);
  }

  void backward(const View& grad, const View& df, const View& dkernel) const {
    // A field's gradient as the first of a pair, and then as the second with a vector for each m.
    const Index field_size = wide_ + dim_ * kLanes<T>, part_size = batch_ * fields_ * field_size;
    const Buffer<T> scales(batch_ * pairs_), parts(workers_ * part_size);
    read_all<T>(grad, scales);
    parallel(workers_, [&, dim = dim_, wide = wide_](Index worker) {
      const Buffer<T> memory(dim * wide);
      const Block<T> slopes{parts + worker * part_size, field_size}, own{memory, wide};
      clear(slopes.data, part_size);
      const auto pair = [&](Index p, Index i, Index j, Block<const T> matrix, T* to) FASTREC_INLINE {
        for (Index b = 0; b < batch_; ++b) {
          const T g = scales[b * pairs_ + p], *first = field(b, i), *second = field(b, j);
          T *dfirst = slopes[b * fields_ + i], *dsecond = slopes[b * fields_ + j] + wide;
          for_vectors<T>(dim, [&](Index c, Index left) FASTREC_INLINE {
            const auto real = lane_numbers<T>() < Bits<T>(left);
            const Vec<T> scaled = real ? g * load_some(first + c, left) : Vec<T>{};
            Vec<T> mapped{};
            for (Index a = 0; a < dim; ++a) {
              const Vec<T> weights = load_some(matrix[a] + c, left);
              mapped += second[a] * weights;
              store(own[a] + c, (b ? load(own[a] + c) : Vec<T>{}) + second[a] * scaled);
              store(dsecond + a * kLanes<T>, load(dsecond + a * kLanes<T>) + weights * scaled);
            }
            store(dfirst + c, load(dfirst + c) + g * mapped);
          });
        }
        for (Index a = 0; to && a < dim; ++a) copy<T>(own[a], dim, to + a * pitch(dkernel));
      };
      for_pairs(worker, dkernel, pair);
    });
    if (!given(df)) return;
    add_parts<T>(parts, part_size, workers_, part_size);
    for (Index k = 0; k < batch_ * fields_; ++k) {
      T* own = parts + k * field_size;
      for (Index m = 0; m < dim_; ++m) own[m] += sum_lanes(load(own + wide_ + m * kLanes<T>));
      write_run(own, dim_, df, k * dim_);
    }
  }

 private:
  static constexpr Index kGroupValues = 4096;  // of matrices that are converted at a time

  const T* field(Index b, Index i) const { return f_ + (b * fields_ + i) * dim_; }
  Index pitch(const View& result) const {
    return (result.dtype == kDType<T> ? pairs_ : group_) * dim_;
  }

  // Calls body(pair, i, j, matrix, to) for a worker's pairs. Unless it is null, `to` is to be filled
  // with that pair's matrix of `result`, in rows `pitch` apart.
  template <class Body>
  FASTREC_INLINE void for_pairs(Index worker, const View& result, Body body) const {
    const Range own = share(pairs_, worker, workers_);
    const Buffer<T> scratch(2 * group_ * dim_ * dim_);
    Index i = 0, j = own.begin + 1;
    for (Index first = own.begin; first < own.end; first += group_) {
      const Range some = own.from(first, group_), columns{first * dim_, some.end * dim_};
      const Block<const T> matrices = borrow<T>(kernel_, {0, dim_}, columns, scratch);
      Block<T> to = place<T>(result, {0, dim_}, columns, scratch + group_ * dim_ * dim_);
      to.pitch = pitch(result);
      for (Index p = first; p < some.end; ++p, ++j) {
        while (j >= fields_) j += ++i + 1 - fields_;
        const Index at = (p - first) * dim_;
        body(p, i, j, matrices.at(0, at), given(result) ? to.data + at : nullptr);
      }
      if (given(result)) write<T>(to, result, {0, dim_}, columns);
    }
  }

  const View& kernel_;
  const Index batch_, fields_, dim_, wide_, pairs_, group_, workers_;
  const Buffer<T> f_;
};

}  // namespace
}  // namespace fastrec
