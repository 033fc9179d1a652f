// A whole training step of an FM or FFM in float32: the scores, the loss's gradient, and the
// optimizer's update of the touched rows. No gradient tensor is made, and nothing is sorted.
//
// Every score is computed from the weights before the step, so the result is that of an ordinary
// mini-batch step. fm.h and ffm.h each order the work to suit the length of their rows.
#include "kernels/fm_step/ffm.h"
#include "kernels/fm_step/fm.h"

namespace fastrec {
namespace {

void expect_table(const TableUpdate& table, Shape shape, DType dtype) {
  expect_contiguous("a table", table.weight, shape, dtype);
  for (const View* state :
       {&table.exp_avg, &table.exp_avg_sq, &table.max_exp_avg_sq, &table.momentum_buffer}) {
    if (given(*state)) expect_contiguous("a state", *state, shape, dtype);
  }
}

}  // namespace

template <>
void Kernels<kIsa>::fm_step(View ids, View values, View layout, bool mean, bool field_aware,
                            double bias, View targets, View row_weights, bool squared_error,
                            TableUpdate table, TableUpdate linear, View scores, View grad_scores) {
  const Index table_rows = table.weight.size[0], dim = table.weight.size[1];
  const Fields fields(ids, values, layout, mean, table_rows);
  if (given(values) && values.dtype != DType::f32) throw_invalid("values", "is not float32");
  expect_table(table, {table_rows, dim}, DType::f32);
  expect_table(linear, {table_rows, 1}, DType::f32);
  expect_contiguous("targets", targets, {fields.batch}, DType::f32);
  if (given(row_weights)) expect_contiguous("row_weights", row_weights, {fields.batch}, DType::f32);
  expect_contiguous("scores", scores, {fields.batch}, DType::f32);
  expect_contiguous("grad_scores", grad_scores, {fields.batch}, DType::f32);
  if (fields.batch == 0 || fields.columns == 0 || dim == 0) throw_invalid("a step", "is empty");
  if (field_aware && dim % fields.count != 0)
    throw_invalid("table", "has no vector for each field");
  if (fields.batch * fields.columns >> 30) throw_invalid("ids", "has 2^30 entries or more");
  const Loss loss{.targets = data<float>(targets),
                  .row_weights = data<float>(row_weights),
                  .squared_error = squared_error,
                  .bias = float(bias),
                  .batch = fields.batch,
                  .scores = data<float>(scores),
                  .grad_scores = data<float>(grad_scores)};
  const StepInputs inputs{fields, TrainedTable(table), TrainedTable(linear), loss};
  if (field_aware) return FfmStep(inputs).run();
  FmStep(inputs).run();
}

}  // namespace fastrec
