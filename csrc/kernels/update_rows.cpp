// An optimizer's step on some rows of a table; fastrec/ops/update_rows/reference.py has the
// formula.
//
// A few rows of the weights and of each state are copied side by side, where one loop over whole
// vectors serves any row length, and are copied back while still in the first cache.
#include "table.h"

namespace fastrec {
namespace {

enum { kWeight, kMean, kSquare, kPeak, kVelocity, kTables };

template <class T>
FASTREC_INLINE inline Vec<T> roots(Vec<T> vector) {
  unroll<kLanes<T>>([&](auto i) FASTREC_INLINE { vector[int(i)] = root(vector[int(i)]); });
  return vector;
}

// A block that is null stands for a state that the optimizer does not have.
template <class T>
void apply(const UpdateRule& rule, const T* grad, T* const* blocks, Index count) {
  using V = Vec<T>;
  const T rate = rule.rate, sign = rule.sign, decay = rule.decay, shrink = rule.shrink;
  const T mean_gain = rule.mean_gain, square_keep = rule.square_keep, eps = rule.eps;
  const T square_gain = rule.square_gain, momentum = rule.momentum, push = rule.push;
  const bool centered = rule.centered, nesterov = rule.nesterov;
  for (Index i = 0; i < count; i += kLanes<T>) {
    const auto old = [&](int table) FASTREC_INLINE { return load(blocks[table] + i); };
    const auto keep = [&](int table, V value)
                          FASTREC_INLINE { return store(blocks[table] + i, value), value; };
    V g = sign * load(grad + i), mean{};
    if (decay != 0) g += decay * old(kWeight);
    if (blocks[kMean]) mean = keep(kMean, old(kMean) + mean_gain * (g - old(kMean)));
    V step = blocks[kMean] && !centered ? mean : g;
    if (blocks[kSquare]) {
      V square = keep(kSquare, square_keep * old(kSquare) + square_gain * g * g);
      if (blocks[kPeak]) square = keep(kPeak, greater(old(kPeak), square));
      step /= roots<T>(centered ? square - mean * mean : square) + eps;
    }
    if (blocks[kVelocity]) {
      const V velocity = keep(kVelocity, momentum * old(kVelocity) + push * step);
      step = nesterov ? step + momentum * velocity : velocity;
    }
    keep(kWeight, shrink * old(kWeight) - rate * step);
  }
}

// Copies `count` rows, and starts fetching up to as many of the `ahead` that follow.
template <int lanes, class T>
void gather(const Table<T> table, const Index* rows, Index count, Index ahead, T* to) {
  for (Index r = 0; r < min(count, ahead); ++r) table.prefetch(rows[count + r]);
  for (Index r = 0; r < count; ++r, to += table.dim) {
    table.direct ? copy_vectors<lanes>(table[rows[r]], table.dim, to) : table.read(rows[r], to);
  }
}

template <int lanes, class T>
void scatter(const T* from, const Index* rows, Index count, const Table<T> table) {
  for (Index r = 0; r < count; ++r, from += table.dim) {
    table.direct ? copy_vectors<lanes>(from, table.dim, table[rows[r]])
                 : table.write(from, rows[r]);
  }
}

}  // namespace

template <>
bool Kernels<kIsa>::update_rows(View rows, View grad, View weight, View mean, View square,
                                View peak, View velocity, UpdateRule rule) {
  const Index count = rows.size[0], limit = weight.size[0], dim = weight.size[1];
  const View tables[kTables] = {weight, mean, square, peak, velocity};
  expect_contiguous("rows", rows, {count}, DType::i64);
  expect_floats("grad", grad, {count, dim});
  expect_floats("weight", weight, {limit, dim});
  Index used = 0;
  for (const View& table : tables) {
    if (given(table)) expect_floats("a state", table, {limit, dim}), ++used;
  }
  const Index* row = data<Index>(rows);
  Index disorder = count && (row[0] < 0 || row[count - 1] >= limit);
  for (Index r = 1; r < count; ++r) disorder |= row[r] <= row[r - 1];
  if (disorder || dim == 0) return !disorder;
  const auto run = [&]<class T>(T) {
    constexpr Index kRunValues = 512, kRunRows = 32, kTaskRuns = 32;
    const Index height = max(1, min(kRunRows, kRunValues / dim));
    const Index pitch = padded<T>(height * dim);
    const double work = count * used * (kLookupCost + 2 * kMoveCost * dim);
    const Index span = block_size(count, workers_for(work, count), kTaskRuns * height, height);
    for_tasks<T>(ceil_div(count, span), work, (kTables + 1) * pitch, [&](Index task, T* scratch) {
      clear(scratch, (kTables + 1) * pitch);
      T *blocks[kTables], *slopes = scratch + kTables * pitch;
      for (int t = 0; t < kTables; ++t)
        blocks[t] = given(tables[t]) ? scratch + t * pitch : nullptr;
      const Range own = Range{0, count}.from(task * span, span);
      with_widest<kLanes<T>>(dim, [&](auto lanes) {
        for (Index first = own.begin; first < own.end; first += height) {
          const Range some = own.from(first, height);
          for (int t = 0; t < kTables; ++t) {
            if (blocks[t])
              gather<lanes>(Table<T>(tables[t]), row + first, some.size(), own.end - some.end,
                            blocks[t]);
          }
          read(grad, some, {0, dim}, Block<T>{slopes, dim});
          apply(rule, slopes, blocks, some.size() * dim);
          for (int t = 0; t < kTables; ++t) {
            if (blocks[t])
              scatter<lanes, T>(blocks[t], row + first, some.size(), Table<T>(tables[t]));
          }
        }
      });
    });
  };
  with_precision(run, weight, grad, mean, square, peak, velocity);
  return true;
}

}  // namespace fastrec
