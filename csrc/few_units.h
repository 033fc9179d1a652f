// ipnn for too few units to fill the lanes, which take rows instead. A vector of rows is then one
// [N, M * lanes] matrix, and theta multiplies it as it is.
#pragma once

#include "lanewise.h"
#include "product.h"

namespace fastrec {
namespace {

template <class T>
class FewUnits {
 public:
  static constexpr Index kMostUnits = 48;

  // Where this route was measured to overtake the direct one.
  static bool suit(const View& f, const View& theta) {
    return theta.size[0] <= min(f.size[0], f.size[2] > 1 ? kMostUnits : 8);
  }

  FewUnits(const View& f, const View& theta)
      : f_(f),
        fields_(f.size[1]),
        units_(theta.size[0]),
        length_(f.size[2] * lanes),
        theta_(units_ * fields_) {
    read_all<T>(theta, theta_);
  }

  void forward(bool squared, const View& out) const {
    const auto body = [&](const T* x, const T*, T* to, T* scratch) {
      project(x, scratch);
      for (Index d = 0; d < units_; ++d, to += lanes) {
        Vec<T> sum{};
        for (Index m = 0; m < length_; m += lanes, scratch += lanes)
          sum += load(scratch) * load(scratch);
        store(to, sum);
        for (int r = 0; !squared && r < lanes; ++r) to[r] = root(to[r]);
      }
    };
    for_lanewise<T>(f_, kNone, out, units_ * width(f_), units_ * length_, body);
  }

  // read_grad(rows, to) gives the gradient of the squared norms.
  template <class Read>
  void backward(Read read_grad, const View& df, const View& dtheta) const {
    const Index batch = f_.size[0], size = units_ * fields_, pitch = whole_vectors<T>(units_);
    const double work = batch * width(f_) * (3 * units_ + 4 * kMoveCost);
    const Index workers = parts_for(16 * batch / lanes, workers_for(work, ceil_div(batch, lanes)));
    const Buffer<T> parts(workers * size);
    parallel(workers, [&](Index worker) {
      const Buffer<T> scratch((fields_ + units_) * length_ + (2 * pitch + size) * lanes);
      const Block<T> x{scratch, length_}, slopes{x[fields_], length_},
          by_row{slopes[units_], pitch};
      const Block<T> g{by_row[lanes], lanes}, sums{g[pitch], lanes}, values{x.data, lanes};
      clear(sums.data, size * lanes);
      const Range own = share(batch, worker, workers, lanes);
      for (Index b = own.begin; b < own.end; b += lanes) {
        const Range rows = own.from(b, lanes);
        read_transposed(f_, rows, all_columns(f_), values);
        read_grad(rows, by_row);
        transpose(by_row, rows.size(), units_, g, true);
        project(x.data, slopes.data);
        const auto real = lane_numbers<T>() < Bits<T>(rows.size());  // 0 * inf is not 0
        for (Index d = 0; d < units_; ++d) {
          const Vec<T> scale = 2 * load(g[d]);
          for (Index m = 0; m < length_; m += lanes) {
            store(slopes[d] + m, real ? scale * load(slopes[d] + m) : Vec<T>{});
          }
        }
        if (given(dtheta)) {
          lanewise_product(Left<T>{slopes.data, length_, lanes}, Left<T>{x.data, length_, lanes},
                           {0, units_}, {0, fields_}, f_.size[2],
                           [sums, n = fields_](Index d, Index i, Vec<T> sum) FASTREC_INLINE {
                             store(sums[d * n + i], load(sums[d * n + i]) + sum);
                           });
        }
        if (!given(df)) continue;
        multiply(Left<T>{theta_, 1, fields_}, slopes, fields_, length_, units_, x, false);
        write_transposed<T>(values, df, rows, all_columns(df));
      }
      for (Index k = 0; k < size; ++k) parts[worker * size + k] = sum_lanes(load(sums[k]));
    });
    add_parts<T>(parts, size, workers, size);
    if (given(dtheta)) write_run<T>(parts, size, dtheta, 0);
  }

 private:
  static constexpr Index lanes = kLanes<T>;

  void project(const T* x, T* to) const {
    multiply(Left<T>{theta_, fields_, 1}, Block<const T>{x, length_}, units_, length_, fields_,
             Block<T>{to, length_}, false);
  }

  const View& f_;
  const Index fields_, units_, length_;
  const Buffer<T> theta_;
};

}  // namespace
}  // namespace fastrec
