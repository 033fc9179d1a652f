// out[b, d] = s[b]^T weight[d] s[b], where s[b] = sum_i f[b, i, :].
// f is [B, N, M] and weight is [D, M, M]. The forward pass saves s as `field_sum`, and the gradient
// of f is that of s in every field.
//
// The launcher, fastrec/ops/opnn/cpu.py, chooses one of two routes. Each has a header here:
//   packed   s s^T is symmetric, so its upper triangle is multiplied by that of weight + weight^T,
//            which halves the work.
//   direct   Reads the weights once, in place. For a few rows, packing costs more than it saves.
#include "core/strips.h"
#include "kernels/opnn/direct.h"
#include "kernels/opnn/packed.h"

namespace fastrec {
namespace {

// sums[r, :] = sum_i f[r, i, :] for a block of rows, each of which has `size` values.
template <int lanes, class T>
FASTREC_INLINE inline void sum_fields_block(Block<const T> f, Index rows, Index size, Index dim,
                                            T* sums) {
  if (dim == 1) {  // the lanes then lie along the fields
    for (Index r = 0; r < rows; ++r) {
      Vec<T> total{};
      for_vectors<T>(size, [&](Index i, Index valid) { total += load_partial(f[r] + i, valid); });
      sums[r] = sum_lanes(total);
    }
    return;
  }
  StripPrefetcher<T, lanes> next_block(f[rows]);
  for_strips<lanes>(rows, dim, [&](const Strip* strips) FASTREC_INLINE {
    Vec<T, lanes> totals[kStrips] = {};
    for (Index at = 0; at < size; at += dim) {
      next_block.step();
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        totals[s] += load<T, lanes>(f[strips[s].row] + strips[s].m + at);
      });
    }
    unroll<kStrips>(
        [&](auto s) FASTREC_INLINE { store(sums + strips[s].row * dim + strips[s].m, totals[s]); });
  });
}

template <class T>
void sum_fields(const View& f, const View& field_sum) {
  const Index dim = f.size[2], size = row_size(f);
  if (size == 0) return write_zeros(field_sum);
  parallel_for_strip_blocks<T>(f, [&](auto lanes, Blocks blocks, Workspace& workspace) {
    T* scratch = workspace.array<T>(blocks.size * size);
    for (Range rows : blocks) {
      sum_fields_block<lanes>(input_block(f, rows, {0, size}, scratch), rows.size(), size, dim,
                              data<T>(field_sum) + rows.begin * dim);
    }
  });
}

}  // namespace

template <>
void Kernels<kIsa>::opnn_forward(Route route, View f, View weight, View out, View field_sum) {
  const Index batch = f.size[0], dim = f.size[2], units = weight.size[0];
  expect_route(route == Route::direct || route == Route::packed);
  expect_floats("f", f, {batch, f.size[1], dim});
  expect_floats("weight", weight, {units, dim, dim});
  expect_output("out", out, {batch, units});
  const auto run = [&]<class T>(T) {
    const Buffer<T> unsaved(given(field_sum) ? 0 : batch * dim);
    if (!given(field_sum)) field_sum = view_of(Block<T>{unsaved, dim}, batch, dim);
    expect_contiguous("field_sum", field_sum, {batch, dim}, kDType<T>);
    sum_fields<T>(f, field_sum);
    if (batch == 0 || units == 0 || dim == 0) return write_zeros(out);
    if (route == Route::packed) return packed_forward<T>(field_sum, weight, out);
    direct_forward<T>(field_sum, weight, out);
  };
  with_compute_type(run, f, weight, out);
}

template <>
void Kernels<kIsa>::opnn_backward(Route route, View grad_out, View weight, View field_sum,
                                  View grad_field_sum, View grad_weight) {
  const Index batch = field_sum.size[0], dim = weight.size[1], units = weight.size[0];
  expect_route(route == Route::direct || route == Route::packed);
  expect_floats("weight", weight, {units, dim, dim});
  expect_floats("grad_out", grad_out, {batch, units});
  expect_optional_output("grad_field_sum", grad_field_sum, {batch, 1, dim});
  expect_optional_output("grad_weight", grad_weight, {units, dim, dim});
  const auto run = [&]<class T>(T) {
    expect_contiguous("field_sum", field_sum, {batch, dim}, kDType<T>);
    if (batch == 0 || units == 0 || dim == 0) {
      write_zeros(grad_field_sum);
      write_zeros(grad_weight);
    } else if (route == Route::packed) {
      packed_backward<T>(grad_out, weight, field_sum, grad_field_sum, grad_weight);
    } else {
      direct_backward<T>(grad_out, weight, field_sum, grad_field_sum, grad_weight);
    }
  };
  with_compute_type(run, weight, grad_out, grad_field_sum, grad_weight);
}

}  // namespace fastrec
