// out = left @ right in float32, skipping the zeros of `left`.
//
// After ReLU and dropout over half of a layer's values are zero, and so are those of its gradient.
// A row of `out` stays in registers while a bit mask picks rows from a panel of `right`, which lies
// in the first cache. That takes one load for each multiply-add, which the processor has to spare.
#include "transpose.h"

namespace fastrec {
namespace {

using Mask = std::uint64_t;
constexpr int kDepth = 64;  // one mask's worth of a product
constexpr int kGroup = 16;  // rows of `left` prepared at a time: a cache line, if it is transposed
constexpr int kFloats = kLanes<float>;
// Enough sums to cover the latency of two multipliers, in a panel that the first cache holds.
constexpr int kMostVectors = kIsa == Isa::avx512 ? 9 : 13;
constexpr Index kTaskRows = 512;  // their part of `out` stays in the second cache
// Above this share of values that are not zero, torch.mm is faster.
constexpr double kDensest = kIsa == Isa::avx512 ? 0.6 : 0.75;

double sampled_density(const View& left) {
  constexpr Index kSamples = 256;
  Index found = 0;
  for (Index i = 0; i < kSamples; ++i) {
    const Index row = i * left.size[0] / kSamples,
                column = i * 97 % kSamples * left.size[1] / kSamples;
    found += data<float>(left)[row * left.stride[0] + column * left.stride[1]] != 0;
  }
  return static_cast<double>(found) / kSamples;
}

// Up to kGroup rows of `left` through one block of the depth.
struct Group {
  alignas(kLineBytes) float copy[kDepth * kGroup];
  Mask masks[kGroup];

  void by_rows(const float* from, Index pitch, Index rows, Index depth) {
    for (Index r = 0; r < rows; ++r, from += pitch) {
      Mask mask = 0;
      const auto add = [&](Index k, Index left) FASTREC_INLINE {
        mask |= Mask{lane_bits(load_some(from + k, left) != 0)} << k;
      };
      depth == kDepth ? for_vectors<float>(kDepth, add) : for_vectors<float>(depth, add);
      masks[r] = mask;
    }
  }

  // The copy spares the first cache a column whose lines may all fall into one set.
  void by_columns(const float* from, Index pitch, Index rows, Index depth) {
    constexpr int kVectors = kGroup / kFloats;
    Words halves[2][kVectors] = {};
    const auto gather = [&](Index count) FASTREC_INLINE {
      unroll<2>([&](auto half) FASTREC_INLINE {
        for (Index k = min(depth, 32 * (half + 1)) - 1; k >= 32 * half; --k) {
          unroll<kVectors>([&](auto v) FASTREC_INLINE {
            const Floats some =
                load_some(from + k * pitch + v * kFloats, max(count - v * kFloats, 0));
            store(copy + k * kGroup + v * kFloats, some);
            halves[half][v] = (halves[half][v] << 1) - (Words)(some != 0);
          });
        }
      });
    };
    rows == kGroup ? gather(kGroup) : gather(rows);
    for (int r = 0; r < kGroup; ++r) {
      masks[r] =
          Mask{halves[1][r / kFloats][r % kFloats]} << 32 | halves[0][r / kFloats][r % kFloats];
    }
  }
};

// Copies a block of `right`, and returns whether all of it is finite.
template <int V>
bool pack(const float* from, Index pitch, Index depth, Index columns, float* panel) {
  Floats spoilt[2] = {};
  for (Index k = 0; k < depth; ++k, from += pitch, panel += V * kFloats) {
    unroll<V>([&](auto v) FASTREC_INLINE {
      const Floats some =
          load_some(from + v * kFloats, v + 1 < V ? kFloats : columns - v * kFloats);
      spoilt[v % 2] = (Floats)((Words)spoilt[v % 2] | (Words)(some - some));
      store(panel + v * kFloats, some);
    });
  }
  return sum_lanes(spoilt[0] + spoilt[1]) == 0;
}

template <int V, int step>
FASTREC_INLINE inline void add_row(Mask mask, const float* values, const float* panel, bool first,
                                   float* sums) {
  Floats sum[V] = {};
  // Hidden from the compiler, which would spell the product out in shifts and adds, and index
  // each load. Both cost more slots in the processor's front end, and that is what runs out.
  Index pitch = V * sizeof(Floats);
  asm("" : "+r"(pitch));
  for (; mask; mask &= mask - 1) {
    const Index k = __builtin_ctzll(mask);
    const float value = values[k * step];
    const auto* row =
        reinterpret_cast<const Floats*>(reinterpret_cast<const char*>(panel) + k * pitch);
    asm("" : "+r"(row));
    unroll<V>([&](auto v) FASTREC_INLINE { sum[v] += value * row[v]; });
  }
  if (!first) unroll<V>([&](auto v) FASTREC_INLINE { sum[v] += load(sums + v * kFloats); });
  unroll<V>([&](auto v) FASTREC_INLINE { store(sums + v * kFloats, sum[v]); });
}

// Some rows and V vectors' worth of columns of `out`. With `turned`, `left` lies by columns.
template <int V, bool turned>
void multiply_panel(const View& left, const View& right, Range rows, Range columns, float* panel,
                    const View& out) {
  constexpr Index kPitch = V * kFloats, kLine = kLineBytes / sizeof(float), kLines = kDepth / kLine;
  const Block<float> sums{panel + kDepth * kPitch, kPitch};
  const Index down = turned ? 1 : left.stride[0], across = turned ? left.stride[1] : 1;
  const Index whole = left.size[1], right_pitch = right.stride[0];
  Group group;
  for (Index k = 0; k < whole; k += kDepth) {
    const Index depth = min(kDepth, whole - k);
    const float* block = data<float>(right) + k * right_pitch + columns.begin;
    const bool finite = pack<V>(block, right_pitch, depth, columns.size(), panel);
    const Mask always = finite ? 0 : ~Mask{0} >> (kDepth - depth);  // 0 * inf is not 0
    const float* start = data<float>(left) + rows.begin * down + k * across;
    for (Index first = 0; first < rows.size(); first += kGroup) {
      const Index count = min(kGroup, rows.size() - first);
      const float* from = start + first * down;
      turned ? group.by_columns(from, across, count, depth)
             : group.by_rows(from, down, count, depth);
      const float* next =
          first + kGroup < rows.size() ? from + kGroup * down : start + kDepth * across;
      for (Index r = 0, at = first; r < count; ++r, ++at) {
        unroll<kLines>([&](auto i) FASTREC_INLINE {
          __builtin_prefetch(next + kLine - 1 +
                             (turned ? (r * kLines + i) * across : r * down + i * kLine));
        });
        if (at < kDepth) {
          unroll<ceil_div(kPitch, kLine) + 1>([&](auto i) FASTREC_INLINE {
            __builtin_prefetch(block + (kDepth + at) * right_pitch + i * kLine, 0, 2);
          });
        }
        add_row<V, turned ? kGroup : 1>(group.masks[r] | always,
                                        turned ? group.copy + r : from + r * down, panel, k == 0,
                                        sums[at]);
      }
      if (k + kDepth >= whole)
        write<float>(sums.at(first, 0), out, rows.from(rows.begin + first, count), columns);
    }
  }
}

// A copy of a matrix that lies by columns, as the transpose of a weight does.
View by_rows(const View& view, float* to) {
  const Index rows = view.size[0], columns = view.size[1], pitch = padded<float>(columns);
  const View turned{view.data,
                    view.dtype,
                    view.item_bytes,
                    {columns, rows, 1},
                    {view.stride[1], view.stride[0], 1}};
  const Index workers = workers_for(2 * kMoveCost * rows * columns, rows);
  parallel(workers, [&](Index worker) {
    const Range own = share(rows, worker, workers, kGroup);
    read_transposed(turned, {0, columns}, own, Block<float>{to + own.begin * pitch, pitch});
  });
  return {
      reinterpret_cast<char*>(to), view.dtype, view.item_bytes, {rows, columns, 1}, {pitch, 1, 1}};
}

}  // namespace

template <>
bool Kernels<kIsa>::sparse_product(View left, View right, View out) {
  const Index rows = left.size[0], depth = left.size[1], columns = right.size[1];
  expect_floats("left", left, {rows, depth});
  expect_floats("right", right, {depth, columns});
  expect_result("out", out, {rows, columns});
  const bool laid_out = left.stride[0] == 1 || left.stride[1] == 1;
  const bool floats = left.dtype == DType::f32 && right.dtype == DType::f32;

  if (!laid_out || !floats || !rows || !depth || !columns || sampled_density(left) > kDensest)
    return false;
  const Buffer<float> copy(right.stride[1] == 1 ? 0 : depth * padded<float>(columns));
  if (right.stride[1] != 1) right = by_rows(right, copy);
  const Index vectors = ceil_div(columns, kFloats), panels = ceil_div(vectors, kMostVectors);
  const double work = 0.5 * rows * depth * columns;
  // A few tasks for each worker, so that they end together.
  const Index least_blocks = ceil_div(2 * workers_for(work, rows), panels);
  const Index height = block_size(rows, least_blocks, kTaskRows, kGroup);
  const Index scratch_size = (kDepth + height) * kMostVectors * kFloats;
  for_tasks<float>(ceil_div(rows, height) * panels, work, scratch_size,
                   [&](Index task, float* scratch) {
                     const Range own = share(columns, task % panels, panels, kFloats);
                     with_constant<kMostVectors>(ceil_div(own.size(), kFloats), [&](auto V) {
                       const auto multiply =
                           left.stride[1] == 1 ? multiply_panel<V, false> : multiply_panel<V, true>;
                       multiply(left, right, all_rows(out).from(task / panels * height, height),
                                own, scratch, out);
                     });
                   });
  return true;
}

}  // namespace fastrec
