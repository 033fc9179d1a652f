// out[b, m] = sum_{i < j} f[b, i, m] * f[b, j, m], also summed over m with `reduce`.
// f is [B, N, M].
//
// Each field is multiplied by the prefix sum of those before it. That costs no more than the square
// of the sum less the sum of squares, and does not cancel when one field dominates.
//
//   strips     The lanes lie along M; see core/strips.h.
//   lanewise   For M = 1. A vector's worth of rows is transposed, and takes the place of M.
#include "core/lanewise.h"
#include "core/strips.h"

namespace fastrec {
namespace {

template <int lanes, class T>
void forward_block(Block<const T> f, Index rows, Index fields, Index dim, bool reduce,
                   Block<T> out) {
  using V = Vec<T, lanes>;
  if (reduce) fill_zero(out.data, rows);
  StripPrefetcher<T, lanes> next_block(f[rows]);
  for_strips<lanes>(rows, dim, [&](const Strip* strips) FASTREC_INLINE {
    const T* from[kStrips];
    V prefix[kStrips], sum[kStrips] = {};
    unroll<kStrips>([&](auto s) FASTREC_INLINE {
      from[s] = f[strips[s].row] + strips[s].m;
      prefix[s] = load<T, lanes>(from[s]);
    });
    next_block.step();
    for (Index at = dim; at < fields * dim; at += dim) {
      next_block.step();
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        const V field = load<T, lanes>(from[s] + at);
        sum[s] += field * prefix[s];
        prefix[s] += field;
      });
    }
    unroll<kStrips>([&](auto s) FASTREC_INLINE {
      const Strip& strip = strips[s];
      if (!reduce) return store(out[strip.row] + strip.m, sum[s]);
      out.data[strip.row] += sum_lanes(lanes_from<T, lanes>(strip.overlap) ? sum[s] : V{});
    });
  });
}

// grad_f[b, i] = grad_out[b] * (the sum of the fields before i + the sum of those after it).
// `suffixes` is scratch for fields * kStrips vectors.
template <int lanes, class T>
void backward_block(Block<const T> grad_out, Block<const T> f, Index rows, Index fields, Index dim,
                    bool reduce, Block<T> grad_f, T* suffixes) {
  using V = Vec<T, lanes>;
  StripPrefetcher<T, lanes> next_block(f[rows]);
  for_strips<lanes>(rows, dim, [&](const Strip* strips) FASTREC_INLINE {
    const T* from[kStrips];
    T* to[kStrips];
    V grad[kStrips], suffix[kStrips] = {}, prefix[kStrips] = {};
    unroll<kStrips>([&](auto s) FASTREC_INLINE {
      const Strip& strip = strips[s];
      from[s] = f[strip.row] + strip.m;
      to[s] = grad_f[strip.row] + strip.m;
      grad[s] = reduce ? broadcast<T, lanes>(*grad_out[strip.row])
                       : load<T, lanes>(grad_out[strip.row] + strip.m);
    });
    for (Index i = fields - 1; i >= 0; --i) {
      next_block.step();
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        store(suffixes + (i * kStrips + s) * lanes, suffix[s]);
        suffix[s] += load<T, lanes>(from[s] + i * dim);
      });
    }
    for (Index i = 0; i < fields; ++i) {
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        const V others = prefix[s] + load<T, lanes>(suffixes + (i * kStrips + s) * lanes);
        prefix[s] += load<T, lanes>(from[s] + i * dim);
        store(to[s] + i * dim, grad[s] * others);
      });
    }
  });
}

template <class T>
void forward(Route route, const View& f, bool reduce, const View& out) {
  const Index fields = f.size[1], dim = f.size[2];
  if (route == Route::lanewise) {
    return parallel_for_lanewise<T>(f, kNone, out, {}, [&](LanewiseRows<T> rows) {
      forward_block<kLanes<T>, T>({rows.input, 0}, 1, fields, kLanes<T>, false, {rows.output, 0});
    });
  }
  parallel_for_strip_blocks<T>(f, [&](auto lanes, Blocks blocks, Workspace& workspace) {
    T* f_scratch = workspace.array<T>(blocks.size * row_size(f));
    T* out_scratch = workspace.array<T>(blocks.size * row_size(out));
    for (Range rows : blocks) {
      const auto f_block = input_block(f, rows, all_columns(f), f_scratch);
      const auto sums = output_block(out, rows, all_columns(out), out_scratch);
      forward_block<lanes>(f_block, rows.size(), fields, dim, reduce, sums);
      write<T>(sums, out, rows, all_columns(out));
    }
  });
}

template <class T>
void backward(Route route, const View& grad_out, const View& f, bool reduce, const View& grad_f) {
  const Index fields = f.size[1], dim = f.size[2], size = row_size(f);
  const Index suffixes_size = fields * kStrips * kLanes<T>;
  if (route == Route::lanewise) {
    const auto run_rows = [&](LanewiseRows<T> rows) {
      backward_block<kLanes<T>, T>({rows.grad_out, 0}, {rows.input, 0}, 1, fields, kLanes<T>, false,
                                   {rows.output, 0}, rows.scratch);
    };
    return parallel_for_lanewise<T>(f, grad_out, grad_f, {.scratch_size = suffixes_size}, run_rows);
  }
  const bool non_temporal = prefers_non_temporal<T>(grad_f);
  parallel_for_strip_blocks<T>(f, [&](auto lanes, Blocks blocks, Workspace& workspace) {
    T* suffixes = workspace.array<T>(suffixes_size);
    T* grad_f_scratch = workspace.array<T>(blocks.size * size);
    T* f_scratch = workspace.array<T>(can_read_in_place<T>(f) ? 0 : blocks.size * size);
    T* grad_out_scratch = workspace.array<T>(blocks.size * row_size(grad_out));
    for (Range rows : blocks) {
      const auto to = non_temporal ? Block<T>{grad_f_scratch, size}
                                   : output_block(grad_f, rows, {0, size}, grad_f_scratch);
      backward_block<lanes>(input_block(grad_out, rows, all_columns(grad_out), grad_out_scratch),
                            input_block(f, rows, {0, size}, f_scratch), rows.size(), fields, dim,
                            reduce, to, suffixes);
      if (non_temporal) {
        copy_non_temporal(to.data, rows.size() * size, data<T>(grad_f) + rows.begin * size);
      } else {
        write<T>(to, grad_f, rows, {0, size});
      }
    }
    store_fence();
  });
}

Route choose_route(const View& f) { return f.size[2] == 1 ? Route::lanewise : Route::strips; }

bool can_run(Route route, const View& f) {
  return route == Route::strips || (route == Route::lanewise && f.size[2] == 1);
}

}  // namespace

template <>
Route Kernels<kIsa>::fm_forward(Route route, View f, bool reduce, View out) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2];
  expect_floats("f", f, {batch, fields, dim});
  expect_output("out", out, {batch, reduce ? 1 : dim});
  if (route == Route::automatic) route = choose_route(f);
  expect_route(can_run(route, f));
  if (fields < 2 || dim == 0) {
    write_zeros(out);
  } else {
    with_compute_type([&]<class T>(T) { forward<T>(route, f, reduce, out); }, f, out);
  }
  return route;
}

template <>
Route Kernels<kIsa>::fm_backward(Route route, View grad_out, View f, bool reduce, View grad_f) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2];
  expect_floats("f", f, {batch, fields, dim});
  expect_floats("grad_out", grad_out, {batch, reduce ? 1 : dim});
  expect_output("grad_f", grad_f, {batch, fields, dim});
  if (route == Route::automatic) route = choose_route(f);
  expect_route(can_run(route, f));
  if (fields < 2 || dim == 0) {
    write_zeros(grad_f);
  } else {
    const auto run = [&]<class T>(T) { backward<T>(route, grad_out, f, reduce, grad_f); };
    with_compute_type(run, f, grad_out, grad_f);
  }
  return route;
}

}  // namespace fastrec
