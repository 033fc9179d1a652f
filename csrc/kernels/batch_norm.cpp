// out = dropout(relu((x - mean) / std * weight + bias)); x is [B, D], and the rest have D values.
//
// Each pass takes two sweeps over the batch: one for the sums over its rows, and one to apply them.
// The backward pass recomputes ReLU and dropout from x, which costs less than reading the output.
#include "core/dropout.h"
#include "core/io.h"
#include "core/reduce.h"
#include "simd/math.h"

namespace fastrec {
namespace {

// Each block has sums of its own, so the bits do not depend on the threads. It fits in L2.
constexpr Index kBlockRows = 64;

// Holds rows of one value for each unit, padded with zeros to a whole vector.
template <class T>
class UnitRows {
 public:
  UnitRows(Index rows, Index units) : ld_(round_to_vectors<T>(units)), values_(rows * ld_) {
    fill_zero<T>(values_, rows * ld_);
  }
  T* operator[](Index row) const { return values_ + row * ld_; }

 private:
  Index ld_;
  Buffer<T> values_;
};

// Calls body(block_index, rows, workspace) in parallel for each block of x.
template <class Body>
void parallel_for_row_blocks(const View& x, Body body) {
  const double work = 4 * kMoveCost * x.size[0] * x.size[1];
  parallel_for_blocks(x.size[0], work, kBlockRows, [&](Range rows, Workspace& workspace) {
    body(rows.begin / kBlockRows, rows, workspace);
  });
}

// Writes each unit's mean and its sum of squared deviations. Each block takes its deviations from
// its own mean, so a large offset costs no digits.
template <class T>
void compute_moments(const View& x, double* means, double* squares) {
  const Index batch = x.size[0], units = x.size[1], blocks = ceil_div(batch, kBlockRows);
  const UnitRows<T> block_means(blocks, units), block_squares(blocks, units);
  parallel_for_row_blocks(x, [&](Index block, Range rows, Workspace& workspace) {
    const auto values = input_block(x, rows, {0, units}, workspace.array<T>(rows.size() * units));
    T *mean = block_means[block], *square = block_squares[block];
    // The first row is subtracted, so that a constant unit has exactly its value as the mean.
    for (Index r = 1; r < rows.size(); ++r) {
      for_vectors<T>(units, [=](Index d, Index valid) FASTREC_INLINE {
        const Vec<T> offset =
            load_partial(values[r] + d, valid) - load_partial(values[0] + d, valid);
        store(mean + d, load(mean + d) + offset);
      });
    }
    for (Index d = 0; d < units; ++d) mean[d] = values[0][d] + mean[d] / rows.size();
    for (Index r = 0; r < rows.size(); ++r) {
      for_vectors<T>(units, [=](Index d, Index valid) FASTREC_INLINE {
        const Vec<T> deviation = load_partial(values[r] + d, valid) - load(mean + d);
        store(square + d, load(square + d) + deviation * deviation);
      });
    }
  });
  const auto rows_of = [&](Index block) {
    return double(min(kBlockRows, batch - block * kBlockRows));
  };
  for (Index block = 0; block < blocks; ++block) {
    for (Index d = 0; d < units; ++d) means[d] += rows_of(block) * block_means[block][d];
  }
  for (Index d = 0; d < units; ++d) means[d] /= batch;
  for (Index block = 0; block < blocks; ++block) {
    for (Index d = 0; d < units; ++d) {
      const double deviation = block_means[block][d] - means[d];
      squares[d] += block_squares[block][d] + rows_of(block) * deviation * deviation;
    }
  }
}

struct RunningStatistics {
  const View &mean, &variance;
  double momentum;
};

// Writes `statistics`. If `training`, they are those of x, and the running ones move towards them.
template <class T>
void choose_statistics(const View& x, RunningStatistics running, bool training, double eps,
                       T* statistics) {
  const Index batch = x.size[0], units = x.size[1];
  T *running_mean = data<T>(running.mean), *running_variance = data<T>(running.variance);
  const UnitRows<double> moments(2, units);
  if (training) compute_moments<T>(x, moments[0], moments[1]);
  for (Index d = 0; d < units; ++d) {
    statistics[d] = training ? moments[0][d] : running_mean[d];
    const double variance = training ? moments[1][d] / batch : running_variance[d];
    statistics[units + d] = 1 / square_root(variance + eps);
    if (!training) continue;
    const double kept = 1 - running.momentum, unbiased = moments[1][d] / (batch - 1);
    running_mean[d] = kept * running_mean[d] + running.momentum * moments[0][d];
    running_variance[d] = kept * running_variance[d] + running.momentum * unbiased;
  }
}

// What both passes know of each unit. It is small, so that loops can hold a copy in registers.
template <class T>
struct Normalization {
  const T *mean, *gain, *bias;  // the gain is weight / std
  Dropout dropout;

  FASTREC_INLINE Vec<T> centered(Vec<T> x, Index d) const { return x - load(mean + d); }

  // The multiply-add is explicit, so that both passes agree on where the result is positive.
  FASTREC_INLINE Vec<T> before_relu(Vec<T> x, Index d) const {
    return multiply_add<T>(centered(x, d), load(gain + d), load(bias + d));
  }

  FASTREC_INLINE Vec<T> dropout_factors(std::uint32_t row_key, Index d) const {
    return dropout.active ? dropout.factors<T>(row_key ^ unit_keys<T>(d)) : broadcast(T{1});
  }

  // Takes a gradient back through dropout and ReLU.
  FASTREC_INLINE Vec<T> passed(Vec<T> grad, Vec<T> x, std::uint32_t row_key, Index d) const {
    const Vec<T> factors = dropout_factors(row_key, d);
    return before_relu(x, d) * factors <= 0 ? Vec<T>{} : grad * factors;
  }
};

// `memory` must have three rows.
template <class T>
Normalization<T> normalization_of(const View& weight, const View& bias, const T* statistics,
                                  Dropout dropout, const UnitRows<T>& memory) {
  const Index units = weight.size[0];
  copy(statistics, units, memory[0]);
  read_all(weight, memory[1]);
  read_all(bias, memory[2]);
  for (Index d = 0; d < units; ++d) memory[1][d] *= statistics[units + d];
  return {memory[0], memory[1], memory[2], dropout};
}

template <class T>
void apply(const View& x, const Normalization<T>& normalization, const View& out) {
  const Index units = x.size[1];
  parallel_for_row_blocks(x, [&](Index, Range rows, Workspace& workspace) {
    T *x_scratch = workspace.array<T>(units), *out_scratch = workspace.array<T>(units);
    for (Range row : Blocks{rows, 1}) {
      const T* values = input_block(x, row, {0, units}, x_scratch).data;
      const Block<T> to = output_block(out, row, {0, units}, out_scratch);
      const std::uint32_t key = normalization.dropout.row_key(std::uint32_t(row.begin));
      for_vectors<T>(units, [=, norm = normalization](Index d, Index valid) FASTREC_INLINE {
        const Vec<T> y = norm.before_relu(load_partial(values + d, valid), d);
        store_partial(to.data + d, (y < 0 ? Vec<T>{} : y) * norm.dropout_factors(key, d), valid);
      });
      write<T>(to, out, row, {0, units});
    }
  });
}

// Calls body(row, for_units) for each row of a block. for_units(use) calls use(d, valid, g,
// centered) for each vector, where g is the gradient before ReLU.
template <class T, class Body>
void for_gradient_rows(const View& grad_out, const View& x, const Normalization<T>& normalization,
                       Range rows, Workspace& workspace, Body body) {
  const Index units = x.size[1];
  T *x_scratch = workspace.array<T>(units), *grad_scratch = workspace.array<T>(units);
  for (Range row : Blocks{rows, 1}) {
    const T* values = input_block(x, row, {0, units}, x_scratch).data;
    const T* grad = input_block(grad_out, row, {0, units}, grad_scratch).data;
    const std::uint32_t key = normalization.dropout.row_key(std::uint32_t(row.begin));
    body(row, [=](auto use) FASTREC_INLINE {
      for_vectors<T>(units, [=, norm = normalization](Index d, Index valid) FASTREC_INLINE {
        const Vec<T> value = load_partial(values + d, valid);
        use(d, valid, norm.passed(load_partial(grad + d, valid), value, key, d),
            norm.centered(value, d));
      });
    });
  }
}

struct Gradients {
  const View &x, &weight, &bias;
};

// With g as the gradient before ReLU, and xhat = (x - mean) / std:
//     grad_bias = sum(g)    grad_weight = sum(g * xhat)
//     grad_x = gain * (g - mean(g) - xhat * mean(g * xhat)), without the means unless `training`
template <class T>
void backward(const View& grad_out, const View& x, const Normalization<T>& normalization,
              const T* inverse_std, bool training, Gradients grad) {
  const Index batch = x.size[0], units = x.size[1], blocks = ceil_div(batch, kBlockRows);
  const UnitRows<T> block_sums(blocks, units), block_products(blocks, units);
  parallel_for_row_blocks(x, [&](Index block, Range rows, Workspace& workspace) {
    T *sums = block_sums[block], *products = block_products[block];
    for_gradient_rows(grad_out, x, normalization, rows, workspace, [=](Range, auto for_units) {
      for_units([=](Index d, Index, Vec<T> g, Vec<T> centered) FASTREC_INLINE {
        store(sums + d, load(sums + d) + g);
        store(products + d, load(products + d) + g * centered);
      });
    });
  });
  const UnitRows<double> totals(2, units);
  for (Index block = 0; block < blocks; ++block) {
    for (Index d = 0; d < units; ++d) totals[0][d] += block_sums[block][d];
    for (Index d = 0; d < units; ++d) totals[1][d] += block_products[block][d];
  }
  const UnitRows<T> results(4, units);
  T *grad_bias = results[0], *grad_weight = results[1], *offset = results[2], *slope = results[3];
  for (Index d = 0; d < units; ++d) {
    grad_bias[d] = totals[0][d];
    grad_weight[d] = totals[1][d] * inverse_std[d];
    if (!training) continue;
    offset[d] = grad_bias[d] / batch;
    slope[d] = grad_weight[d] * inverse_std[d] / batch;
  }
  if (given(grad.bias)) write_values(grad_bias, units, grad.bias, 0);
  if (given(grad.weight)) write_values(grad_weight, units, grad.weight, 0);
  if (!given(grad.x)) return;
  parallel_for_row_blocks(x, [&](Index, Range rows, Workspace& workspace) {
    T* scratch = workspace.array<T>(units);
    for_gradient_rows(grad_out, x, normalization, rows, workspace, [&](Range row, auto for_units) {
      const Block<T> to = output_block(grad.x, row, {0, units}, scratch);
      for_units([=, gain = normalization.gain](Index d, Index valid, Vec<T> g, Vec<T> centered)
                    FASTREC_INLINE {
                      if (training) g -= load(offset + d) + centered * load(slope + d);
                      store_partial(to.data + d, load(gain + d) * g, valid);
                    });
      write<T>(to, grad.x, row, {0, units});
    });
  });
}

void expect_inputs(const View& x, const View& weight, const View& bias, bool training) {
  expect_floats("x", x, {x.size[0], x.size[1]});
  expect_floats("weight", weight, {x.size[1]});
  expect_floats("bias", bias, {x.size[1]});
  if (training && x.size[0] < 2) throw_invalid("x", "has too few rows for their variance");
}

}  // namespace

template <>
void Kernels<kIsa>::batch_norm_forward(View x, View weight, View bias, View running_mean,
                                       View running_var, bool training, double momentum, double eps,
                                       View seed, Index threshold, double scale, View out,
                                       View statistics) {
  const Index batch = x.size[0], units = x.size[1];
  expect_inputs(x, weight, bias, training);
  expect_output("out", out, {batch, units});
  const Dropout dropout(seed, threshold, scale);
  const auto run = [&]<class T>(T) {
    expect_contiguous("running_mean", running_mean, {units}, kDType<T>);
    expect_contiguous("running_var", running_var, {units}, kDType<T>);
    expect_contiguous("statistics", statistics, {2, units}, kDType<T>);
    if (units == 0) return;
    choose_statistics(x, {running_mean, running_var, momentum}, training, eps, data<T>(statistics));
    const UnitRows<T> memory(3, units);
    apply(x, normalization_of(weight, bias, data<T>(statistics), dropout, memory), out);
  };
  with_compute_type(run, x, weight, bias, out);
}

template <>
void Kernels<kIsa>::batch_norm_backward(View grad_out, View x, View weight, View bias,
                                        View statistics, bool training, View seed, Index threshold,
                                        double scale, View grad_x, View grad_weight,
                                        View grad_bias) {
  const Index batch = x.size[0], units = x.size[1];
  expect_inputs(x, weight, bias, training);
  expect_floats("grad_out", grad_out, {batch, units});
  expect_optional_output("grad_x", grad_x, {batch, units});
  expect_optional_output("grad_weight", grad_weight, {units});
  expect_optional_output("grad_bias", grad_bias, {units});
  const Dropout dropout(seed, threshold, scale);
  const auto run = [&]<class T>(T) {
    expect_contiguous("statistics", statistics, {2, units}, kDType<T>);
    if (units == 0) return;
    const T* saved = data<T>(statistics);
    const UnitRows<T> memory(3, units);
    backward(grad_out, x, normalization_of(weight, bias, saved, dropout, memory), saved + units,
             training, {grad_x, grad_weight, grad_bias});
  };
  with_compute_type(run, x, grad_out, weight, bias, grad_x, grad_weight, grad_bias);
}

}  // namespace fastrec
