// What the steps of FM and FFM share: the tables, the loss, and the queue of rows to update.
#pragma once

#include "kernels/fm_step/batch_index.h"
#include "kernels/update_rows/touched_rows.h"

namespace fastrec {
namespace {

// A contiguous table with its optimizer's state and rule.
struct TrainedTable {
  Tensors tensors;
  UpdateRule<float> rule;
  Index dim;

  explicit TrainedTable(const TableUpdate& table)
      : tensors{table.weight, table.exp_avg, table.exp_avg_sq, table.max_exp_avg_sq,
                table.momentum_buffer},
        rule(rounded<float>(table.rule)),
        dim(table.weight.size[1]) {}

  const float* weights(Index row) const { return data<float>(tensors[kWeight]) + row * dim; }

  FASTREC_INLINE void prefetch_states(Index row) const {
    for (int t = kExpAvg; t < kTensors; ++t) {
      if (given(tensors[t]))
        prefetch_bytes(data<float>(tensors[t]) + row * dim, dim * sizeof(float));
    }
  }
};

// The weighted mean of the rows' losses.
struct Loss {
  const float *targets, *row_weights;  // the second may be null
  bool squared_error;
  float bias;
  Index batch;
  float *scores, *grad_scores;

  // Writes row b's score, given without the bias, and returns the loss's derivative by it.
  float differentiate(double score_without_bias, Index b) const {
    const float score = scores[b] = score_without_bias + bias;
    const double error =
        squared_error ? 2.0 * (score - targets[b]) : 1 / (1 + __builtin_exp(-score)) - targets[b];
    return grad_scores[b] = (row_weights ? row_weights[b] * error : error) / batch;
  }
};

struct StepInputs {
  const Fields& fields;
  TrainedTable table, linear;
  Loss loss;
};

// Rows whose gradients are complete. They are updated a block at a time, by update_rows' code.
class UpdateQueue {
 public:
  UpdateQueue(const StepInputs& in, Workspace& workspace)
      : dim_(in.table.dim),
        capacity_(max(1, kQueuedValues / round_to_vectors<float>(dim_))),
        table_(in.table.tensors, in.table.rule, workspace),
        linear_(in.linear.tensors, in.linear.rule, workspace),
        rows_(workspace.array<Index>(capacity_)),
        grads_(workspace.matrix<float>(capacity_, round_to_vectors<float>(dim_))),
        linear_grads_(workspace.array<float>(capacity_)) {}

  // Queues a row. The caller writes the gradient of its embedding, in whole vectors, to the result.
  FASTREC_INLINE float* add(Index row, float linear_grad) {
    if (count_ == capacity_) flush();
    rows_[count_] = row;
    linear_grads_[count_] = linear_grad;
    return grads_[count_++];
  }

  FASTREC_NOINLINE void flush() {
    table_.update(rows_, view_of(grads_, count_, dim_), {0, count_});
    linear_.update(rows_, view_of(Block<float>{linear_grads_, 1}, count_, 1), {0, count_});
    count_ = 0;
  }

 private:
  static constexpr Index kQueuedValues = 4096;  // the queued rows' weights are still in cache

  const Index dim_, capacity_;
  const RowUpdater<float> table_, linear_;
  Index* const rows_;
  const Block<float> grads_;
  float* const linear_grads_;
  Index count_ = 0;
};

}  // namespace
}  // namespace fastrec
