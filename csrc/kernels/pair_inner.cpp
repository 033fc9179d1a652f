// out[b, p] = <f[b, i, :], f[b, j, :]> for the pairs p = (i, j), i < j; f is [B, N, M].
//
//   lanewise   Each lane holds one row of the batch, so a small M wastes none; see pairwise/gram.h.
//   by_rows    One GEMM for each row, for long embeddings or too few rows to fill the lanes.
#include "core/lanewise.h"
#include "gemm/gemm.h"
#include "pairwise/gram.h"

namespace fastrec {
namespace {

// The limits are where the two routes were measured to cross.
template <class T>
Route choose_route(const View& f, bool backward) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2];
  const bool by_rows = backward ? dim >= 24 || (dim == 16 && fields > 16) || batch <= 1 + dim / 2
                                : batch <= min(kLanes<T>, fields / 4);
  return by_rows ? Route::by_rows : Route::lanewise;
}

// Calls body(rows, workspace) in parallel for the by_rows route.
template <class T, class Body>
void parallel_for_gram_rows(const View& f, Body body) {
  constexpr Index kTaskRows = 64;  // enough that scheduling a task costs little
  parallel_for_rows(f.size[0], f.size[0] * Gram<T, false>(f).row_work(), {.limit = kTaskRows},
                    body);
}

// Computes each row's x @ x^T a tile of rows at a time, from the diagonal on.
template <class T>
void forward_by_rows(const View& f, const View& out) {
  const Index fields = f.size[1], dim = f.size[2], ld = padded_ld<T>(fields);
  parallel_for_gram_rows<T>(f, [&](Range rows, Workspace& workspace) {
    const Block<T> x_scratch = workspace.matrix<T>(fields, round_to_vectors<T>(dim));
    const Block<T> x_t = workspace.matrix<T>(dim, ld);
    const Block<T> gram_rows = workspace.matrix<T>(kTileRows, ld);
    T* out_scratch = workspace.array<T>(row_size(out));
    for (Index b = rows.begin; b < rows.end; ++b) {
      RowPrefetcher next_row(f, all_rows(f).subrange(b + 1, 1));
      const auto x = padded_input_block(select_row(f, b), {0, fields}, {0, dim}, x_scratch);
      const Block<T> result = output_block(out, {b, b + 1}, all_columns(out), out_scratch);
      transpose(x, fields, dim, x_t, Padding::zeros);
      T* to = result.data;
      for (Range tile : Blocks{{0, fields - 1}, kTileRows}) {
        const Index j = (tile.begin + 1) / kLanes<T> * kLanes<T>;  // the first vector with a j > i
        gemm(row_major(x.at(tile.begin, 0)), x_t.at(0, j), {tile.size(), fields - j, dim},
             gram_rows.at(0, j), Update::overwrite, &next_row);
        for (Index i = tile.begin; i < tile.end; ++i) {
          const Index partners = fields - i - 1;
          copy<T>(gram_rows[i - tile.begin] + i + 1, partners, to);
          to += partners;
        }
      }
      write<T>(result, out, {b, b + 1}, all_columns(out));
    }
  });
}

// grad_f[b] = S @ f[b], where S is grad_out[b] unpacked into a symmetric matrix.
template <class T>
void backward_by_rows(const View& grad_out, const View& f, const View& grad_f) {
  const Index fields = f.size[1], dim = f.size[2], ld = round_to_vectors<T>(dim);
  parallel_for_gram_rows<T>(f, [&](Range rows, Workspace& workspace) {
    const Block<T> x_scratch = workspace.matrix<T>(fields, ld);
    const Block<T> symmetric = workspace.matrix<T>(fields, padded_ld<T>(fields));
    const Block<T> grad_f_scratch = workspace.matrix<T>(fields, ld);
    T* grad_out_scratch = workspace.array<T>(row_size(grad_out));
    for (Index b = rows.begin; b < rows.end; ++b) {
      RowPrefetcher next_row(f, all_rows(f).subrange(b + 1, 1));
      const auto x = padded_input_block(select_row(f, b), {0, fields}, {0, dim}, x_scratch);
      const T* grad =
          input_block(grad_out, {b, b + 1}, all_columns(grad_out), grad_out_scratch).data;
      for (Index i = 0; i < fields; ++i) {
        const Index partners = fields - i - 1;
        symmetric[i][i] = 0;
        copy(grad, partners, symmetric[i] + i + 1);
        for (Index j = i + 1; j < fields; ++j) symmetric[j][i] = grad[j - i - 1];
        grad += partners;
      }
      const View grad_x = select_row(grad_f, b);
      const Block<T> to = padded_output_block(grad_x, {0, fields}, {0, dim}, grad_f_scratch);
      gemm(row_major(symmetric), x, {fields, dim, fields}, to, Update::overwrite, &next_row);
      write<T>(to, grad_x, {0, fields}, {0, dim});
    }
  });
}

template <class T>
void forward_lanewise(const View& f, const View& out) {
  const Gram<T, false> gram(f);
  parallel_for_lanewise<T>(f, kNone, out, {.row_work = gram.row_work()}, [&](LanewiseRows<T> rows) {
    gram.forward(rows.input, {rows.output, kLanes<T>});
  });
}

template <class T>
void backward_lanewise(const View& grad_out, const View& f, const View& grad_f) {
  const Gram<T, false> gram(f);
  const LanewiseCost cost{gram.row_work(), gram.backward_scratch_size()};
  parallel_for_lanewise<T>(f, grad_out, grad_f, cost, [&](LanewiseRows<T> rows) {
    gram.backward({rows.grad_out, kLanes<T>}, rows.input, rows.output, rows.scratch);
  });
}

}  // namespace

template <>
Route Kernels<kIsa>::pair_inner_forward(Route route, View f, View out) {
  expect_floats("f", f, {f.size[0], f.size[1], f.size[2]});
  expect_output("out", out, {f.size[0], strict_triangle_size(f.size[1])});
  const auto run = [&]<class T>(T) {
    if (route == Route::automatic) route = choose_route<T>(f, /*backward=*/false);
    if (route == Route::by_rows) return forward_by_rows<T>(f, out);
    expect_route(route == Route::lanewise);
    forward_lanewise<T>(f, out);
  };
  with_compute_type(run, f, out);
  return route;
}

template <>
Route Kernels<kIsa>::pair_inner_backward(Route route, View grad_out, View f, View grad_f) {
  expect_floats("f", f, {f.size[0], f.size[1], f.size[2]});
  expect_floats("grad_out", grad_out, {f.size[0], strict_triangle_size(f.size[1])});
  expect_output("grad_f", grad_f, {f.size[0], f.size[1], f.size[2]});
  const auto run = [&]<class T>(T) {
    if (route == Route::automatic) route = choose_route<T>(f, /*backward=*/true);
    expect_route(route == Route::by_rows || route == Route::lanewise);
    if (f.size[1] < 2) return write_zeros(grad_f);
    if (route == Route::by_rows) return backward_by_rows<T>(grad_out, f, grad_f);
    backward_lanewise<T>(grad_out, f, grad_f);
  };
  with_compute_type(run, f, grad_out, grad_f);
  return route;
}

}  // namespace fastrec
