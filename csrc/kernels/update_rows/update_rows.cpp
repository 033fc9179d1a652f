// An optimizer's step with a sparse gradient. rows is [R], grad is [R, M], and the weight and each
// state are [V, M]. The step reaches the rows with a gradient (touched_rows.h), or every row
// (all_rows.h). replay.h lets the other rows take it later.
#include "kernels/update_rows/all_rows.h"
#include "kernels/update_rows/replay.h"
#include "kernels/update_rows/touched_rows.h"

namespace fastrec {
namespace {

// Returns whether the rows are strictly ascending, and all in [0, limit).
bool are_sorted_rows(const Index* rows, Index count, Index limit) {
  Index wrong = count > 0 && (rows[0] < 0 || rows[count - 1] >= limit);
  for (Index r = 1; r < count; ++r) wrong |= rows[r] <= rows[r - 1];  // no early exit, to vectorise
  return !wrong;
}

void expect_tables(const Tensors& tensors) {
  const Shape shape{tensors[kWeight].size[0], tensors[kWeight].size[1]};
  expect_floats("weight", tensors[kWeight], shape);
  for (int t = kExpAvg; t < kTensors; ++t) {
    if (given(tensors[t])) expect_floats("a state", tensors[t], shape);
  }
}

}  // namespace

template <>
bool Kernels<kIsa>::update_rows(View rows, View grad, View weight, View exp_avg, View exp_avg_sq,
                                View max_exp_avg_sq, View momentum_buffer, UpdateRule<double> rule,
                                bool all_rows) {
  const Index count = rows.size[0], table_rows = weight.size[0], dim = weight.size[1];
  const Tensors tensors = {weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer};
  expect_contiguous("rows", rows, {count}, DType::i64);
  expect_floats("grad", grad, {count, dim});
  expect_tables(tensors);
  if (!are_sorted_rows(data<Index>(rows), count, table_rows)) return false;
  if (table_rows == 0 || dim == 0) return true;
  const auto run = [&]<class T>(T) {
    const auto update = all_rows ? update_all_rows<T> : update_touched_rows<T>;
    update(data<Index>(rows), grad, tensors, rounded<T>(rule));
  };
  with_compute_type(run, weight, grad, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer);
  return true;
}

template <>
void Kernels<kIsa>::replay_steps(View ids, View layout, View history, View steps_taken, View weight,
                                 View exp_avg, View exp_avg_sq, View max_exp_avg_sq,
                                 View momentum_buffer) {
  constexpr Index kMaxSteps = 1 << 20;  // so that a step and a row fit in one sort key
  const Index table_rows = weight.size[0], steps = history.size[0];
  const Tensors tensors = {weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer};
  expect_tables(tensors);
  expect_contiguous("steps_taken", steps_taken, {table_rows}, DType::i32);
  if (steps > kMaxSteps) throw_invalid("history", "has too many steps");
  const auto run = [&]<class T>(T) {
    expect_contiguous("history", history, {steps, sizeof(UpdateRule<T>) / sizeof(T)}, kDType<T>);
    if (steps == 0 || table_rows == 0 || weight.size[1] == 0) return;
    const History<T> skipped(history, tensors);
    if (!given(ids)) {
      const auto list_rows = [](Range rows, Index* to) {
        for (Index row = rows.begin; row < rows.end; ++row) *to++ = row;
      };
      return catch_up(table_rows, 1, list_rows, skipped, steps_taken, tensors);
    }
    const Fields fields(ids, kNone, layout, false, table_rows);
    if (fields.columns == 0) return;
    const auto list_rows = [&](Range batch_rows, Index* to) {
      fields.resolve<T>(batch_rows, to, nullptr);
    };
    catch_up(fields.batch, fields.columns, list_rows, skipped, steps_taken, tensors);
  };
  with_compute_type(run, weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer);
}

}  // namespace fastrec
