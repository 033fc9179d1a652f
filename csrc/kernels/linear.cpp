// out = a @ b in float32, for the three GEMMs of a linear layer; a is [M, K] and b is [K, N].
//
// After ReLU and dropout over half of a layer's values are zero, and so are those of its gradient.
// The zero_skipping route (gemm/zero_skipping.h) gains by that. Other inputs are left to torch.mm.
#include "core/transpose.h"
#include "gemm/zero_skipping.h"

namespace fastrec {
namespace {

constexpr Index kTaskRows = 512;  // their part of `out` stays in L2
// Above this share of non-zeros, torch.mm is faster.
constexpr double kMaxDensity = kIsa == Isa::avx512 ? 0.6 : 0.75;

// Estimates the share of non-zeros from values that are spread over both axes.
double sampled_density(const View& a) {
  constexpr Index kSamples = 256;
  constexpr Index kShuffle = 97;  // coprime with kSamples, so that it permutes the columns
  Index non_zeros = 0;
  for (Index i = 0; i < kSamples; ++i) {
    const Index row = i * a.size[0] / kSamples;
    const Index column = i * kShuffle % kSamples * a.size[1] / kSamples;
    non_zeros += data<float>(a)[row * a.stride[0] + column * a.stride[1]] != 0;
  }
  return static_cast<double>(non_zeros) / kSamples;
}

bool can_skip_zeros(const View& a, const View& b) {
  const bool unit_stride = a.stride[0] == 1 || a.stride[1] == 1;
  const bool float32 = a.dtype == DType::f32 && b.dtype == DType::f32;
  return unit_stride && float32 && a.size[0] > 0 && a.size[1] > 0 && b.size[1] > 0;
}

Route choose_route(const View& a, const View& b) {
  const bool sparse = can_skip_zeros(a, b) && sampled_density(a) <= kMaxDensity;
  return sparse ? Route::zero_skipping : Route::torch_mm;
}

// Makes a row-major copy of a column-major matrix, such as the transpose of a weight.
View copy_to_row_major(const View& view, Block<float> to) {
  const Index rows = view.size[0], columns = view.size[1];
  const View view_t{view.data,
                    view.dtype,
                    view.item_bytes,
                    {columns, rows, 1},
                    {view.stride[1], view.stride[0], 1}};
  const Index workers = worker_count(2 * kMoveCost * rows * columns, rows);
  parallel_workers(workers, [&](Index worker) {
    const Range part = even_part(rows, worker, workers, kGroupRows);
    read_transposed(view_t, {0, columns}, part, to.at(part.begin, 0));
  });
  return view_of(to, rows, columns);
}

}  // namespace

template <>
Route Kernels<kIsa>::linear_gemm(Route route, View a, View b, View out) {
  const Index m = a.size[0], k = a.size[1], n = b.size[1];
  expect_floats("a", a, {m, k});
  expect_floats("b", b, {k, n});
  expect_output("out", out, {m, n});
  if (route == Route::automatic) route = choose_route(a, b);
  if (route == Route::torch_mm) return route;
  expect_route(route == Route::zero_skipping && can_skip_zeros(a, b));

  const Index ldb = padded_ld<float>(n);
  const Buffer<float> b_copy(b.stride[1] == 1 ? 0 : k * ldb);
  if (b.stride[1] != 1) b = copy_to_row_major(b, {b_copy, ldb});
  const Index panels = ceil_div(ceil_div(n, kFloats), kMaxPanelVectors);
  const double work = 0.5 * m * k * n;
  // Each worker gets at least two tasks, so that all end at about the same time.
  const Index min_row_blocks = ceil_div(2 * worker_count(work, m), panels);
  const Index block_rows =
      balanced_block_size(m, min_row_blocks, {.limit = kTaskRows, .multiple = kGroupRows});
  parallel_for(ceil_div(m, block_rows) * panels, work, [&](Index task, Workspace& workspace) {
    const Range rows = all_rows(out).subrange(task / panels * block_rows, block_rows);
    const Range columns = even_part(n, task % panels, panels, kFloats);
    with_constant<kMaxPanelVectors>(ceil_div(columns.size(), kFloats), [&](auto V) {
      const auto multiply =
          a.stride[1] == 1 ? zero_skipping_gemm<V, false> : zero_skipping_gemm<V, true>;
      multiply(a, b, rows, columns, out, workspace);
    });
  });
  return route;
}

}  // namespace fastrec
