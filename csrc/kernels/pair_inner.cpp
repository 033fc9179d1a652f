// out[b, p] = <f[b, i], f[b, j]> for the pairs i < j; f is [B, N, M]. gram.h gives the layout.
#include "gram.h"

namespace fastrec {
namespace {

constexpr Index kTaskRows = 64;

// Calls body(gram, rows, pairs, scratch) for each vector of rows, once it is prepared.
template <class T, class Body>
void for_row_vectors(const View& f, Body body) {
  const Gram<T, false> gram{f};
  const Index batch = f.size[0], size = distinct_pairs(gram.side) * kLanes<T>;
  const double work = batch * (gram.row_cost + size);
  const Index span = block_size(batch, workers_for(work, batch), kTaskRows, kLanes<T>);
  for_tasks<T>(ceil_div(batch, span), work, size + gram.scratch_size, [&](Index task, T* scratch) {
    const Range own = all_rows(f).from(task * span, span);
    for (Index b = own.begin; b < own.end; b += kLanes<T>) {
      gram.prepare(own.from(b, kLanes<T>), scratch + size);
      body(gram, own.from(b, kLanes<T>), Block<T>{scratch, kLanes<T>}, scratch + size);
    }
  });
}

}  // namespace

template <>
void Kernels<kIsa>::pair_inner_forward(View f, View out) {
  expect_floats("f", f, {f.size[0], f.size[1], f.size[2]});
  expect_result("out", out, {f.size[0], distinct_pairs(f.size[1])});
  const auto run = [&]<class T>(T) {
    for_row_vectors<T>(f, [&](const auto& gram, Range rows, Block<T> pairs, T* scratch) {
      gram.terms(pairs, scratch);
      write_transposed<T>(pairs, out, rows, all_columns(out));
    });
  };
  with_precision(run, f, out);
}

template <>
void Kernels<kIsa>::pair_inner_backward(View grad, View f, View df) {
  expect_floats("f", f, {f.size[0], f.size[1], f.size[2]});
  expect_floats("grad", grad, {f.size[0], distinct_pairs(f.size[1])});
  expect_result("df", df, {f.size[0], f.size[1], f.size[2]});
  if (f.size[1] < 2) return write_zeros(df);
  const auto run = [&]<class T>(T) {
    for_row_vectors<T>(f, [&](const auto& gram, Range rows, Block<T> pairs, T* scratch) {
      read_transposed(grad, rows, all_columns(grad), pairs);
      gram.gradient(pairs, rows, df, scratch);
    });
  };
  with_precision(run, f, grad, df);
}

}  // namespace fastrec
