// opnn's direct route: out = S @ W^T, where S [B, M * M] holds each row's s s^T, and W [D, M * M]
// is the weight as it lies in memory. The batch is small, so reading W is the cost. Threads split W
// between them, and each part of it is read once.
#pragma once

#include "gemm/gemm.h"

namespace fastrec {
namespace {

// S, with each row padded with zeros to a whole vector.
template <class T>
struct OuterProducts {
  Index ld;
  Buffer<T> memory;
  Block<T> rows;

  explicit OuterProducts(const View& field_sum)
      : ld(padded_ld<T>(row_size(field_sum) * row_size(field_sum))),
        memory(field_sum.size[0] * ld),
        rows{memory, ld} {
    const Index dim = row_size(field_sum);
    for (Index b = 0; b < field_sum.size[0]; ++b) {
      const T* s = data<T>(field_sum) + b * dim;
      for (Index i = 0; i < dim; ++i) {
        for (Index j = 0; j < dim; j += kLanes<T>) {
          store_partial(rows[b] + i * dim + j, s[i] * load_partial(s + j, dim - j), dim - j);
        }
      }
      fill_zero(rows[b] + dim * dim, ld - dim * dim);
    }
  }
};

// The forward pass takes dot products along K = M * M, so that W needs no transpose.
constexpr int kDotRows = 3, kDotUnits = 4;  // 12 accumulators, as in a GEMM tile
constexpr Index kDotK = 2048;               // kDotUnits rows of W this long stay in cache
constexpr Index kTaskUnits = 64;            // enough that scheduling a task costs little

// sums[r][u] += <outer[r], weights[u]> over `k` values, for R rows and kDotUnits units.
template <int R, class T>
FASTREC_NOINLINE void add_dots(Block<T> outer, const T* const (&weights)[kDotUnits], Index k,
                               Block<T> sums) {
  Vec<T> dots[R][kDotUnits] = {};
  for_vectors<T>(k, [&](Index at, Index valid) FASTREC_INLINE {
    unroll<kDotUnits>([&](auto u) FASTREC_INLINE {
      const Vec<T> weight = load_partial(weights[u] + at, valid);
      unroll<R>([&](auto r) FASTREC_INLINE { dots[r][u] += weight * load(outer[r] + at); });
    });
  });
  unroll<R * kDotUnits>([&](auto i) FASTREC_INLINE {
    constexpr int r = i / kDotUnits, u = i % kDotUnits;
    sums[r][u] += sum_lanes(dots[r][u]);
  });
}

template <class T>
void direct_forward(const View& field_sum, const View& weight, const View& out) {
  const Index batch = field_sum.size[0], units = weight.size[0], terms = row_size(weight);
  const OuterProducts<T> outer(field_sum);
  const double work = (batch + kMoveCost) * units * terms;
  const auto run_task = [&](Range own_units, Workspace& workspace) {
    const Block<T> sums = workspace.matrix<T>(batch, round_up(own_units.size(), kDotUnits));
    T* scratch = workspace.array<T>(kDotUnits * min(kDotK, terms));
    fill_zero(sums.data, batch * sums.ld);
    for (Range tile_units : Blocks{own_units, kDotUnits}) {
      for (Range k : Blocks{{0, terms}, kDotK}) {
        const Block<const T> block = input_block(weight, tile_units, k, scratch);
        const T* weights[kDotUnits];  // a short tile repeats its last unit
        for (int u = 0; u < kDotUnits; ++u) weights[u] = block[min(u, tile_units.size() - 1)];
        for (Index b = 0; b < batch; b += kDotRows) {
          with_constant<kDotRows>(batch - b, [&](auto R) FASTREC_INLINE {
            add_dots<R>(outer.rows.at(b, k.begin), weights, k.size(),
                        sums.at(b, tile_units.begin - own_units.begin));
          });
        }
      }
    }
    write<T>(sums, out, {0, batch}, own_units);
  };
  parallel_for_rows(units, work, {.limit = kTaskUnits, .multiple = kDotUnits}, run_task);
}

// grad_s[b] = (grad_S[b] + grad_S[b]^T) @ s[b]
template <class T>
void write_grad_field_sum(Block<T> grad_outer, const View& field_sum, const View& grad_field_sum) {
  const Index dim = row_size(field_sum);
  const Buffer<T> grad_s(dim);
  for (Index b = 0; b < field_sum.size[0]; ++b) {
    const T* s = data<T>(field_sum) + b * dim;
    const Block<T> grad{grad_outer[b], dim};
    for (Index i = 0; i < dim; ++i) grad_s[i] = dot(grad[i], s, dim);
    for (Index i = 0; i < dim; ++i) {
      for (Index j = 0; j < dim; ++j) grad_s[j] += grad[i][j] * s[i];
    }
    write_values<T>(grad_s, dim, grad_field_sum, b * dim);
  }
}

// grad_S = grad_out @ W and grad_W = grad_out^T @ S. Threads split the M * M columns of both, so no
// sum crosses threads.
template <class T>
void direct_backward(const View& grad_out, const View& weight, const View& field_sum,
                     const View& grad_field_sum, const View& grad_weight) {
  constexpr Index kBlockUnits = 16, kBlockTerms = 256;  // a block of W is 16 KB in float32
  constexpr Index kSplitTerms = 64;                     // threads get whole cache lines of a row
  const Index batch = field_sum.size[0], units = weight.size[0], terms = row_size(weight);
  const OuterProducts<T> outer(field_sum);
  const Buffer<T> grad_scratch(batch * units);
  const Block<const T> grad = input_block<T>(grad_out, {0, batch}, {0, units}, grad_scratch);
  const Buffer<T> grad_outer_memory(given(grad_field_sum) ? batch * outer.ld : 0);
  const Block<T> grad_outer{grad_outer_memory, outer.ld};
  const double work = 2 * (batch + kMoveCost) * units * terms;
  const Index workers = worker_count(work, ceil_div(terms, kSplitTerms));
  const auto run_part = [&](Index, Range own_terms, Workspace& workspace) {
    const Block<T> scratch = workspace.matrix<T>(kBlockUnits, padded_ld<T>(kBlockTerms));
    for (Range rows : Blocks{{0, units}, kBlockUnits}) {
      for (Range columns : Blocks{own_terms, kBlockTerms}) {
        if (given(grad_field_sum)) {
          gemm(row_major(grad.at(0, rows.begin)),
               padded_input_block(weight, rows, columns, scratch),
               {batch, columns.size(), rows.size()}, grad_outer.at(0, columns.begin),
               add_if(rows.begin > 0));
        }
        if (given(grad_weight)) {
          const Block<T> to = padded_output_block(grad_weight, rows, columns, scratch);
          gemm(transposed(grad.at(0, rows.begin)), outer.rows.at(0, columns.begin),
               {rows.size(), columns.size(), batch}, to, Update::overwrite);
          write<T>(to, grad_weight, rows, columns);
        }
      }
    }
  };
  parallel_for_parts(terms, workers, kSplitTerms, run_part);
  if (given(grad_field_sum)) write_grad_field_sum(grad_outer, field_sum, grad_field_sum);
}

}  // namespace
}  // namespace fastrec
