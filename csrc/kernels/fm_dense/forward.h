// The forward pass of fm_dense. Each row of z is copied with a zero for its largest term, and a
// block of such rows times v gives `rest_sum`.
#pragma once

#include "gemm/gemm.h"
#include "kernels/fm_dense/common.h"

namespace fastrec {
namespace {

// Copies a row of z to `z_rest` with a zero for its largest term, and returns that term's index.
// The lanes of `squares` then sum to the squared norms of the other terms.
template <class T>
Index remove_largest(const T* z, const T* norms, Index features, T* z_rest, Vec<T>& squares) {
  // Magnitudes are compared as integers, which order as the values do and put NaN above all.
  using Ints = Vec<Int<T>>;
  constexpr Int<T> kNoSign = std::make_unsigned_t<Int<T>>(-1) >> 1;
  Ints lane_max{}, lane_argmax{}, indices = lane_indices<T>();
  Vec<T> sums[2] = {};
  const auto step = [&](Index i, Index valid, Vec<T>& sum) FASTREC_INLINE {
    const Vec<T> value = load_partial(z + i, valid);
    store(z_rest + i, value);
    const Ints magnitude = (Ints)(value * load(norms + i)) & kNoSign;
    const Vec<T> smaller = (Vec<T>)vector_min(magnitude, lane_max);
    sum += smaller * smaller;
    lane_argmax = vector_max<Ints>(lane_argmax, (magnitude > lane_max) & indices);
    lane_max = vector_max(magnitude, lane_max);
    indices += kLanes<T>;
  };
  Index i = 0;
  for (; i + 2 * kLanes<T> <= features; i += 2 * kLanes<T>) {
    step(i, kLanes<T>, sums[0]);
    step(i + kLanes<T>, kLanes<T>, sums[1]);
  }
  for (; i < features; i += kLanes<T>) step(i, features - i, sums[0]);
  const Ints row_max = reduce_lanes(lane_max, vector_max<Ints>);
  const Ints argmax = reduce_lanes((lane_max == row_max) & lane_argmax, vector_max<Ints>);
  const Vec<T> other_maxima =
      (Vec<T>)(lane_max & ((lane_argmax != argmax) | (lane_max != row_max)));
  squares = sums[0] + sums[1] + other_maxima * other_maxima;
  z_rest[argmax[0]] = 0;
  return argmax[0];
}

template <class T>
void forward(const View& z, const View& v, const View& out, const View& rest_sum,
             const View& largest_index) {
  constexpr Index kBlockRows = 4 * kTileRows;  // their rows of z stay in L1
  constexpr Index kBf16BlockRows = 96;  // more, since bf16 dot products pack v for each block
  constexpr Index kTaskRows = 8 * kBlockRows;  // enough that scheduling a task costs little
  constexpr Index kBlockK = 256;               // a longer running sum would lose accuracy
  const Index batch = z.size[0], features = z.size[1], rank = v.size[1];
  const bool bf16_dot = prefers_bf16_dot(v);
  const Factors<T> factors(v);
  T* norms = factors.squared_norms;  // replaced by their roots
  for (Index i = 0; i < features; ++i) norms[i] = square_root(norms[i]);
  const double work = double(batch) * features * (factors.ld + kMoveCost);
  const auto run_task = [&](Range task_rows, Workspace& workspace) {
    const Index block_rows = min(task_rows.size(), bf16_dot ? kBf16BlockRows : kBlockRows);
    const Block<T> z_rest = workspace.matrix<T>(block_rows, padded_ld<T>(features));
    const Block<T> sums = workspace.matrix<T>(block_rows, factors.ld);
    T* z_scratch = workspace.array<T>(features);
    for (Range rows : Blocks{task_rows, block_rows}) {
      Index largest[kBf16BlockRows];
      Vec<T> squares[kBf16BlockRows];
      T z_largest[kBf16BlockRows], results[kBf16BlockRows];
      for (Index r = 0; r < rows.size(); ++r) {
        const Index b = rows.begin + r;
        const T* z_row = input_block(z, {b, b + 1}, {0, features}, z_scratch).data;
        largest[r] = remove_largest<T>(z_row, norms, features, z_rest[r], squares[r]);
        z_largest[r] = z_row[largest[r]];
      }
      for (Range k : Blocks{{0, features}, kBlockK}) {
        gemm(row_major(z_rest.at(0, k.begin), bf16_dot), factors.rows().at(k.begin, 0),
             {rows.size(), rank, k.size()}, sums, add_if(k.begin > 0));
      }
      for (Index r = 0; r < rows.size(); ++r) {
        Vec<T> among_rest = -squares[r], with_largest{};
        for (Index c = 0; c < rank; c += kLanes<T>) {
          const Vec<T> sum = load(sums[r] + c);
          among_rest += sum * sum;
          with_largest += sum * load(factors.rows()[largest[r]] + c);
        }
        results[r] = sum_lanes(among_rest) / 2 + z_largest[r] * sum_lanes(with_largest);
      }
      write_values(results, rows.size(), out, rows.begin);
      if (!given(rest_sum)) continue;
      write<T>(sums, rest_sum, rows, {0, rank});
      copy(largest, rows.size(), data<Index>(largest_index) + rows.begin);
    }
  };
  parallel_for_rows(batch, work, {.limit = kTaskRows, .multiple = kTileRows}, run_task);
}

}  // namespace
}  // namespace fastrec
