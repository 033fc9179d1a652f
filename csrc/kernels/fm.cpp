// out[b, m] = sum_{i < j} f[b, i, m] * f[b, j, m], summed over m too with `reduce`.
//
// Each field meets the running sum of those before it. That costs no more than the square of the
// sum less the sum of squares, and does not cancel when one field dwarfs the rest.
// The lanes run along m. The vector is the widest that fits in M, and a row's last one overlaps
// its neighbour, so nothing is masked.
#include "block.h"

namespace fastrec {
namespace {

constexpr int kStrips = 4;            // independent running sums, to cover the latency of an add
constexpr Index kBlockValues = 4096;  // a block of rows and its gradient fit in the first cache
constexpr Index kTaskBlocks = 16;     // long enough a stream for the hardware to prefetch

// One vector's worth of m in one row, through all the fields.
struct Strip {
  Index row, m;
  int repeated;  // lanes that the strip before it covers too
};

// Calls body(strips) for groups of kStrips strips; the last group is filled with repeats.
template <int lanes, class Body>
FASTREC_INLINE inline void for_strips(Index rows, Index dim, Body body) {
  for (Index row = 0, m = 0; row < rows;) {
    Strip strips[kStrips];
    unroll<kStrips>([&](auto s) FASTREC_INLINE {
      if (row == rows) {
        strips[s] = {rows - 1, 0, lanes};
        return;
      }
      const Index start = min(m, dim - lanes);
      strips[s] = {row, start, static_cast<int>(m - start)};
      if ((m += lanes) >= dim) m = 0, ++row;
    });
    body(strips);
  }
}

// Walks through memory ahead of the strips, in order, as fast as they consume it.
template <int bytes>
struct Prefetcher {
  std::uintptr_t next;
  FASTREC_INLINE void step() {
    unroll<ceil_div(bytes, kLineBytes)>([&](auto line) FASTREC_INLINE {
      __builtin_prefetch(reinterpret_cast<const void*>(next + line * kLineBytes));
    });
    next += bytes;
  }
};

template <int lanes, class T>
auto prefetch_after(const T* block, Index values) {
  const auto start = reinterpret_cast<std::uintptr_t>(block);
  return Prefetcher<kStrips * lanes * sizeof(T)>{start + values * sizeof(T)};
}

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
  auto ahead_out = prefetch_after<lanes>(df.data, rows * df.pitch);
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
      ahead_out.step();
      unroll<kStrips>([&](auto s) FASTREC_INLINE {
        const V others = before[s] + load<T, lanes>(sums_after + (i * kStrips + s) * lanes);
        before[s] += load<T, lanes>(from[s] + i * dim);
        store(to[s] + i * dim, scale[s] * others);
      });
    }
  });
}

template <int lanes, class Body>
void with_widest(Index dim, Body body) {
  if constexpr (lanes > 1) {
    if (dim < lanes) return with_widest<lanes / 2>(dim, body);
  }
  body(std::integral_constant<int, lanes>{});
}

// Calls body(lanes, rows, scratch) in parallel for blocks of rows. The scratch has room for
// `copies` blocks of f after the first `reserved` values.
template <class T, class Body>
void for_blocks(const View& f, Index copies, Index reserved, Body body) {
  const Index batch = f.size[0];
  const double work = 2 * kMoveCost * batch * width(f);
  // Four rows always make whole groups of strips.
  const Index fitting = kBlockValues / width(f);
  const Index height = fitting ? round_up(fitting, kStrips) : f.size[2] >= 64 ? 1 : kStrips;
  const Index span = block_size(batch, workers_for(work, batch), kTaskBlocks * height, height);
  with_widest<kLanes<T>>(f.size[2], [&](auto lanes) {
    const Index size = reserved + copies * height * width(f);
    for_tasks<T>(ceil_div(batch, span), work, size, [&](Index task, T* scratch) {
      const Range rows = all_rows(f).from(task * span, span);
      for (Index b = rows.begin; b < rows.end; b += height) {
        body(lanes, rows.from(b, height), scratch);
      }
    });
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
    const Index reserved = fields * kStrips * kLanes<T>;
    for_blocks<T>(f, 3, reserved, [&](auto lanes, Range rows, T* scratch) {
      T* copies = scratch + reserved;
      const Index size = rows.size() * width(f);
      const auto result = place(df, rows, all_columns(df), copies);
      backward_block<lanes>(borrow(grad, rows, all_columns(grad), copies + 2 * size),
                            borrow(f, rows, all_columns(f), copies + size), rows.size(), fields,
                            dim, reduce, result, scratch);
      write<T>(result, df, rows, all_columns(df));
    });
  };
  with_precision(run, f, grad, df);
}

}  // namespace fastrec
