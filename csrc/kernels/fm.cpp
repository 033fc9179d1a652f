// out[b, m] = sum_{i < j} f[b, i, m] * f[b, j, m], summed over m too with `reduce`.
//
// Each field meets the running sum of those before it. That costs no more than the square of the
// sum less the sum of squares, and does not cancel when one field dwarfs the rest.
#include "lanewise.h"
#include "strips.h"

namespace fastrec {
namespace {

template <int lanes, class T>
void forward_block(Block<const T> f, Index rows, Index fields, Index dim, bool reduce,
                   Block<T> out) {
  using V = Vec<T, lanes>;
  if (reduce) clear(out.data, rows);
  auto ahead = prefetch_after<lanes>(f.data, rows * f.pitch);
  for_strips<lanes>(rows, dim, [&](const Strip* strips) FASTREC_INLINE {
    const T* from[kStrips];
    V before[kStrips], sum[kStrips] = {};
    unroll<kStrips>([&](auto s) FASTREC_INLINE {
      from[s] = f[strips[s].row] + strips[s].m;
      before[s] = load<T, lanes>(from[s]);
    });
    ahead.step();
    for (Index at = dim; at < fields * dim; at += dim) {
      ahead.step();
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        const V field = load<T, lanes>(from[s] + at);
        sum[s] += field * before[s];
        before[s] += field;
      });
    }
    unroll<kStrips>([&](auto s) FASTREC_INLINE {
      const Strip& strip = strips[s];
      if (!reduce) return store(out[strip.row] + strip.m, sum[s]);
      out.data[strip.row] += sum_lanes(lane_numbers<T, lanes>() >= strip.repeated ? sum[s] : V{});
    });
  });
}

// df[b, i] = grad[b] * (sum of the fields before i + sum of those after it)
template <int lanes, class T>
void backward_block(Block<const T> grad, Block<const T> f, Index rows, Index fields, Index dim,
                    bool reduce, Block<T> df, T* sums_after) {
  using V = Vec<T, lanes>;
  auto ahead = prefetch_after<lanes>(f.data, rows * f.pitch);
  for_strips<lanes>(rows, dim, [&](const Strip* strips) FASTREC_INLINE {
    const T* from[kStrips];
    T* to[kStrips];
    V scale[kStrips], after[kStrips] = {}, before[kStrips] = {};
    unroll<kStrips>([&](auto s) FASTREC_INLINE {
      const Strip& strip = strips[s];
      from[s] = f[strip.row] + strip.m;
      to[s] = df[strip.row] + strip.m;
      scale[s] = reduce ? *grad[strip.row] - V{} : load<T, lanes>(grad[strip.row] + strip.m);
    });
    for (Index i = fields - 1; i >= 0; --i) {
      ahead.step();
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        store(sums_after + (i * kStrips + s) * lanes, after[s]);
        after[s] += load<T, lanes>(from[s] + i * dim);
      });
    }
    for (Index i = 0; i < fields; ++i) {
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        const V others = before[s] + load<T, lanes>(sums_after + (i * kStrips + s) * lanes);
        before[s] += load<T, lanes>(from[s] + i * dim);
        store(to[s] + i * dim, scale[s] * others);
      });
    }
  });
}

}  // namespace

template <>
void Kernels<kIsa>::fm_forward(View f, bool reduce, View out) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2];
  expect_floats("f", f, {batch, fields, dim});
  expect_result("out", out, {batch, reduce ? 1 : dim});
  if (fields < 2 || dim == 0) return write_zeros(out);
  const auto run = [&]<class T>(T) {
    if (constexpr int lanes = kLanes<T>; dim == 1) {  // the rows then take the place of m
      return for_lanewise<T>(f, kNone, out, 0, 0, [&](const T* x, const T*, T* to, T*) {
        forward_block<lanes, T>({x, 0}, 1, fields, lanes, false, {to, 0});
      });
    }
    for_blocks<T>(f, 2, 0, [&](auto lanes, Range rows, T* scratch) {
      const auto block = borrow(f, rows, all_columns(f), scratch);
      const auto sums = place(out, rows, all_columns(out), scratch + rows.size() * width(f));
      forward_block<lanes>(block, rows.size(), fields, dim, reduce, sums);
      write<T>(sums, out, rows, all_columns(out));
    });
  };
  with_precision(run, f, out);
}

template <>
void Kernels<kIsa>::fm_backward(View grad, View f, bool reduce, View df) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2];
  expect_floats("f", f, {batch, fields, dim});
  expect_floats("grad", grad, {batch, reduce ? 1 : dim});
  expect_result("df", df, {batch, fields, dim});
  if (fields < 2 || dim == 0) return write_zeros(df);
  const auto run = [&]<class T>(T) {
    const bool streaming = should_stream<T>(df);
    const Index reserved = fields * kStrips * kLanes<T>;
    if (constexpr int lanes = kLanes<T>; dim == 1) {
      return for_lanewise<T>(
          f, grad, df, 0, reserved, [&](const T* x, const T* g, T* to, T* spare) {
            backward_block<lanes, T>({g, 0}, {x, 0}, 1, fields, lanes, false, {to, 0}, spare);
          });
    }
    for_blocks<T>(f, 3, reserved, [&](auto lanes, Range rows, T* scratch) {
      T* copies = scratch + reserved;
      const Index size = rows.size() * width(f);
      const auto result =
          streaming ? Block<T>{copies, width(df)} : place(df, rows, all_columns(df), copies);
      backward_block<lanes>(borrow(grad, rows, all_columns(grad), copies + 2 * size),
                            borrow(f, rows, all_columns(f), copies + size), rows.size(), fields,
                            dim, reduce, result, scratch);
      if (!streaming) return write<T>(result, df, rows, all_columns(df));
      stream<T>(copies, size, data<T>(df) + rows.begin * width(df));
    });
  };
  with_precision(run, f, grad, df);
}

}  // namespace fastrec
