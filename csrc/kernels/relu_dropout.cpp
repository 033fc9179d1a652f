// out[b, d] = relu(x[b, d] + other[b, d] + bias[d]) * (kept[b, d] ? scale : 0); x is [B, D].
//
// core/dropout.h says which values are kept. The gradient passes where the output is positive.
//
// A block of rows is treated as one flat array, so that short rows waste no lanes.
#include "core/dropout.h"
#include "core/io.h"
#include "core/reduce.h"

namespace fastrec {
namespace {

constexpr Index kBlockValues = 1024;  // a block of each operand stays in L1
constexpr Index kTaskBlocks = 16;     // a stream long enough for the hardware prefetcher

Index block_rows_of(const View& x) { return max(1, min(x.size[0], kBlockValues / x.size[1])); }

// Writes the key that is hashed for each value of these rows. It may write up to a vector too many.
void fill_keys(const Dropout dropout, Range rows, Index units, std::uint32_t* keys) {
  constexpr int lanes = kLanes<float>;
  for (Index first = rows.begin; first < rows.end; first += lanes) {
    const Words row_keys = dropout.row_key((Words)lane_indices<float>() + std::uint32_t(first));
    for (Index r = 0; r < min(lanes, rows.end - first); ++r, keys += units) {
      for (Index d = 0; d < units; d += lanes) store(keys + d, row_keys[r] ^ unit_keys<float>(d));
    }
  }
}

// Returns these rows as one contiguous array: in place, or else copied to `scratch`.
template <class T>
const T* flat_rows(const View& view, Range rows, T* scratch) {
  if (can_read_in_place<T>(view) && (rows.size() == 1 || view.stride[0] == row_size(view))) {
    return data<T>(view) + rows.begin * view.stride[0];
  }
  read(view, rows, all_columns(view), Block<T>{scratch, row_size(view)});
  return scratch;
}

template <class T>
void forward(const View& x, const View& other, const View& bias, const Dropout dropout,
             const View& out) {
  const Index batch = x.size[0], units = x.size[1], block_rows = block_rows_of(x);
  const Index block_size = block_rows * units, padded_size = round_to_vectors<T>(block_size);
  const Buffer<T> tiled_bias(padded_size);  // one copy for each row of a block
  fill_zero<T>(tiled_bias, padded_size);
  if (given(bias)) read_all<T>(bias, tiled_bias);
  for (Index done = units; done < block_size; done *= 2) {
    copy<T>(tiled_bias, min(done, block_size - done), tiled_bias + done);
  }
  const double work = 4 * kMoveCost * batch * units;
  const auto run_task = [&](Range task_rows, Workspace& workspace) {
    const T* biases = tiled_bias;  // a local copy stays in a register
    T* x_scratch = workspace.array<T>(block_size);
    T* other_scratch = workspace.array<T>(block_size);
    T* out_scratch = workspace.array<T>(block_size);
    auto* keys =
        dropout.active ? workspace.array<std::uint32_t>(block_size + kLanes<float>) : nullptr;
    for (Range rows : Blocks{task_rows, block_rows}) {
      const T* x_values = flat_rows(x, rows, x_scratch);
      const T* other_values = given(other) ? flat_rows(other, rows, other_scratch) : nullptr;
      const auto result = output_block(out, rows, {0, units}, out_scratch);
      if (keys) fill_keys(dropout, rows, units, keys);
      for_vectors<T>(rows.size() * units, [=](Index i, Index valid) FASTREC_INLINE {
        Vec<T> y = load_partial(x_values + i, valid) + load(biases + i);
        if (other_values) y += load_partial(other_values + i, valid);
        y = y < 0 ? Vec<T>{} : y;
        if (keys) y *= dropout.factors<T>(load<std::uint32_t, kLanes<T>>(keys + i));
        store_partial(result.data + i, y, valid);
      });
      write<T>(result, out, rows, {0, units});
    }
  };
  parallel_for_blocks(batch, work, kTaskBlocks * block_rows, run_task);
}

// The bias gradient has one partial for each task, so its bits do not depend on who runs the task.
template <class T>
void backward(const View& grad_out, const View& out, T scale, const View& grad_x,
              const View& grad_bias) {
  constexpr Index kMinTaskRows = 128;  // keeps the partials small beside the data
  const Index batch = out.size[0], units = out.size[1], block_rows = block_rows_of(out);
  const Index block_size = block_rows * units;
  const Index task_size = max(kMinTaskRows / block_rows, kTaskBlocks) * block_rows;
  const Partials<T> partials(ceil_div(batch, task_size), round_to_vectors<T>(block_size));
  const double work = 3 * kMoveCost * batch * units;
  parallel_for_blocks(batch, work, task_size, [&](Range task_rows, Workspace& workspace) {
    const T kept_scale = scale;  // a local copy stays in a register
    T* grad_out_scratch = workspace.array<T>(block_size);
    T* out_scratch = workspace.array<T>(block_size);
    T* grad_x_scratch = workspace.array<T>(block_size);
    T* sums = partials[task_rows.begin / task_size];  // [block_rows][units]
    fill_zero(sums, partials.size());
    for (Range rows : Blocks{task_rows, block_rows}) {
      const T* grad = flat_rows(grad_out, rows, grad_out_scratch);
      const T* y = flat_rows(out, rows, out_scratch);
      const auto result = output_block(grad_x, rows, {0, units}, grad_x_scratch);
      for_vectors<T>(rows.size() * units, [=](Index i, Index valid) FASTREC_INLINE {
        const Vec<T> passed =
            load_partial(y + i, valid) <= 0 ? Vec<T>{} : kept_scale * load_partial(grad + i, valid);
        store(sums + i, load(sums + i) + passed);
        store_partial(result.data + i, passed, valid);
      });
      if (given(grad_x)) write<T>(result, grad_x, rows, {0, units});
    }
    // Sums the rows pairwise into the first: each round adds the later half to the earlier.
    for (Index count = block_rows; count > 1; count -= count / 2) {
      add_into(sums, sums + (count - count / 2) * units, count / 2 * units);
    }
  });
  if (!given(grad_bias)) return;
  partials.reduce(partials[0], units);
  write_values<T>(partials[0], units, grad_bias, 0);
}

}  // namespace

template <>
void Kernels<kIsa>::relu_dropout_forward(View x, View other, View bias, View seed, Index threshold,
                                         double scale, View out) {
  const Index batch = x.size[0], units = x.size[1];
  expect_floats("x", x, {batch, units});
  if (given(other)) expect_floats("other", other, {batch, units});
  if (given(bias)) expect_floats("bias", bias, {units});
  const Dropout dropout(seed, threshold, scale);
  expect_output("out", out, {batch, units});
  if (units == 0) return;
  const auto run = [&]<class T>(T) { forward<T>(x, other, bias, dropout, out); };
  with_compute_type(run, x, other, bias, out);
}

template <>
void Kernels<kIsa>::relu_dropout_backward(View grad_out, View out, double scale, View grad_x,
                                          View grad_bias) {
  const Index batch = out.size[0], units = out.size[1];
  expect_floats("out", out, {batch, units});
  expect_floats("grad_out", grad_out, {batch, units});
  expect_optional_output("grad_x", grad_x, {batch, units});
  expect_optional_output("grad_bias", grad_bias, {units});
  if (units == 0 || batch == 0) return write_zeros(grad_bias);
  const auto run = [&]<class T>(T) { backward<T>(grad_out, out, scale, grad_x, grad_bias); };
  with_compute_type(run, out, grad_out, grad_x, grad_bias);
}

}  // namespace fastrec
