// An optimizer's step on some rows of a table. rows is [R], grad is [R, M], and the weight and each
// state are [V, M]. SGD, Adagrad, RMSprop and Adam each use some stages of `apply_rule`, which
// follows fastrec/ops/update_rows/reference.py.
//
// A block of rows of the weight and of each state is gathered into contiguous scratch, where one
// loop over whole vectors serves any M. The blocks are scattered back while they are still in L1.
#include "embedding/table.h"

namespace fastrec {
namespace {

// The tensors that a step updates.
enum { kWeight, kExpAvg, kExpAvgSq, kMaxExpAvgSq, kMomentumBuffer, kTensors };

template <class T>
FASTREC_INLINE inline Vec<T> vector_sqrt(Vec<T> vector) {
  unroll<kLanes<T>>([&](auto i) FASTREC_INLINE { vector[int(i)] = square_root(vector[int(i)]); });
  return vector;
}

// Updates `count` values of each block. A null block is a state that the optimizer does not have.
template <class T>
void apply_rule(const UpdateRule& rule, const T* grad, T* const* blocks, Index count) {
  using V = Vec<T>;
  const T lr = rule.lr, decay_factor = rule.decay_factor, grad_sign = rule.grad_sign;
  const T weight_decay = rule.weight_decay, one_minus_beta1 = rule.one_minus_beta1;
  const T beta2 = rule.beta2, one_minus_beta2 = rule.one_minus_beta2, eps = rule.eps;
  const T momentum = rule.momentum, one_minus_dampening = rule.one_minus_dampening;
  const bool centered = rule.centered, nesterov = rule.nesterov;
  for (Index i = 0; i < count; i += kLanes<T>) {
    const auto get = [&](int tensor) FASTREC_INLINE { return load(blocks[tensor] + i); };
    const auto set = [&](int tensor, V value) FASTREC_INLINE { store(blocks[tensor] + i, value); };
    V g = grad_sign * load(grad + i);
    if (weight_decay != 0) g += weight_decay * get(kWeight);
    V exp_avg{};
    if (blocks[kExpAvg]) {
      exp_avg = get(kExpAvg) + one_minus_beta1 * (g - get(kExpAvg));
      set(kExpAvg, exp_avg);
    }
    V step = blocks[kExpAvg] && !centered ? exp_avg : g;
    if (blocks[kExpAvgSq]) {
      V exp_avg_sq = beta2 * get(kExpAvgSq) + one_minus_beta2 * g * g;
      set(kExpAvgSq, exp_avg_sq);
      if (blocks[kMaxExpAvgSq]) {
        exp_avg_sq = vector_max(get(kMaxExpAvgSq), exp_avg_sq);
        set(kMaxExpAvgSq, exp_avg_sq);
      }
      step /= vector_sqrt<T>(centered ? exp_avg_sq - exp_avg * exp_avg : exp_avg_sq) + eps;
    }
    if (blocks[kMomentumBuffer]) {
      const V buffer = momentum * get(kMomentumBuffer) + one_minus_dampening * step;
      set(kMomentumBuffer, buffer);
      step = nesterov ? step + momentum * buffer : buffer;
    }
    set(kWeight, decay_factor * get(kWeight) - lr * step);
  }
}

// Copies `count` rows, and prefetches up to as many of the `remaining` ones that follow.
template <int lanes, class T>
void gather(const Table<T> table, const Index* rows, Index count, Index remaining, T* to) {
  for (Index r = 0; r < min(count, remaining); ++r) table.prefetch_row(rows[count + r]);
  for (Index r = 0; r < count; ++r, to += table.dim) {
    if (table.in_place) {
      copy_vectors<lanes>(table[rows[r]], table.dim, to);
    } else {
      table.read(rows[r], to);
    }
  }
}

template <int lanes, class T>
void scatter(const T* from, const Index* rows, Index count, const Table<T> table) {
  for (Index r = 0; r < count; ++r, from += table.dim) {
    if (table.in_place) {
      copy_vectors<lanes>(from, table.dim, table[rows[r]]);
    } else {
      table.write(from, rows[r]);
    }
  }
}

template <class T>
void update(const Index* rows, const View& grad, const View (&tensors)[kTensors],
            const UpdateRule& rule) {
  constexpr Index kBlockValues = 512;  // a block of every tensor stays in L1
  constexpr Index kMaxBlockRows = 32;  // about as many cache misses as a core can have in flight
  constexpr Index kTaskBlocks = 32;    // enough to pay for a task's first block, which must wait
  const Index count = grad.size[0], dim = grad.size[1];
  const Index block_rows = max(1, min(kMaxBlockRows, kBlockValues / dim));
  Index tensors_given = 0;
  for (const View& tensor : tensors) tensors_given += given(tensor);
  const double work = count * tensors_given * (kLookupCost + 2 * kMoveCost * dim);
  const auto run_task = [&](Range task_rows, Workspace& workspace) {
    // The lanes past the last row take part in the arithmetic, so they must not
    // hold subnormals.
    const auto zeroed_block = [&, size = padded_ld<T>(block_rows * dim)] {
      T* block = workspace.array<T>(size);
      fill_zero(block, size);
      return block;
    };
    T* blocks[kTensors];
    for (int t = 0; t < kTensors; ++t) blocks[t] = given(tensors[t]) ? zeroed_block() : nullptr;
    T* grad_block = zeroed_block();
    with_widest_vector<kLanes<T>>(dim, [&](auto lanes) {
      for (Range block : Blocks{task_rows, block_rows}) {
        const Index* table_rows = rows + block.begin;
        for (int t = 0; t < kTensors; ++t) {
          if (!blocks[t]) continue;
          gather<lanes>(Table<T>(tensors[t]), table_rows, block.size(), task_rows.end - block.end,
                        blocks[t]);
        }
        read(grad, block, {0, dim}, Block<T>{grad_block, dim});
        apply_rule(rule, grad_block, blocks, block.size() * dim);
        for (int t = 0; t < kTensors; ++t) {
          if (!blocks[t]) continue;
          scatter<lanes, T>(blocks[t], table_rows, block.size(), Table<T>(tensors[t]));
        }
      }
    });
  };
  parallel_for_rows(count, work, {.limit = kTaskBlocks * block_rows, .multiple = block_rows},
                    run_task);
}

// Returns whether the rows are strictly ascending, and all in [0, limit).
bool are_sorted_rows(const Index* rows, Index count, Index limit) {
  Index wrong = count > 0 && (rows[0] < 0 || rows[count - 1] >= limit);
  for (Index r = 1; r < count; ++r) wrong |= rows[r] <= rows[r - 1];  // no early exit, to vectorise
  return !wrong;
}

}  // namespace

template <>
bool Kernels<kIsa>::update_rows(View rows, View grad, View weight, View exp_avg, View exp_avg_sq,
                                View max_exp_avg_sq, View momentum_buffer, UpdateRule rule) {
  const Index count = rows.size[0], table_rows = weight.size[0], dim = weight.size[1];
  const View tensors[kTensors] = {weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer};
  expect_contiguous("rows", rows, {count}, DType::i64);
  expect_floats("grad", grad, {count, dim});
  expect_floats("weight", weight, {table_rows, dim});
  for (int t = kExpAvg; t < kTensors; ++t) {
    if (given(tensors[t])) expect_floats("a state", tensors[t], {table_rows, dim});
  }
  if (!are_sorted_rows(data<Index>(rows), count, table_rows)) return false;
  if (dim == 0) return true;
  const auto run = [&]<class T>(T) { update<T>(data<Index>(rows), grad, tensors, rule); };
  with_compute_type(run, weight, grad, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer);
  return true;
}

}  // namespace fastrec
