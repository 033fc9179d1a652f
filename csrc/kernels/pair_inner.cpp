// out[b, p] = <f[b, i], f[b, j]> for the pairs i < j; f is [B, N, M].
//
// Short embeddings have rows across the lanes, as gram.h lays them out. Long ones, and those of a
// few rows, are multiplied one row at a time.
#include "gram.h"
#include "lanewise.h"

namespace fastrec {
namespace {

constexpr Index kTaskRows = 64;

// Where the two routes were measured to cross.
template <class T>
bool by_single_rows(const View& f, bool backward) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2];
  if (backward) return dim >= 24 || (dim == 16 && fields > 16) || batch <= 1 + dim / 2;
  return batch <= min(kLanes<T>, fields / 4);
}

// Calls body(row, fields, scratch) for each row, with its fields padded to whole vectors.
template <class T, class Body>
void for_single_rows(const View& f, Index scratch_size, Body body) {
  const Index batch = f.size[0], fields = f.size[1], dim = f.size[2], wide = whole_vectors<T>(dim);
  const double work = batch * Gram<T, false>{f}.row_cost;
  const Index span = block_size(batch, workers_for(work, batch), kTaskRows);
  for_tasks<T>(
      ceil_div(batch, span), work, scratch_size + fields * wide, [&](Index task, T* scratch) {
        for (Index b = task * span; b < min(batch, (task + 1) * span); ++b) {
          Lookahead ahead(f, all_rows(f).from(b + 1, 1));
          body(b, borrow_padded(slice(f, b), {0, fields}, {0, dim}, Block<T>{scratch, wide}), ahead,
               scratch + fields * wide);
        }
      });
}

template <class T>
void forward_by_rows(const View& f, const View& out) {
  const Index fields = f.size[1], dim = f.size[2], pitch = padded<T>(fields);
  const Index size = (dim + kTileRows) * pitch + width(out);
  for_single_rows<T>(f, size, [&](Index b, Block<const T> own, Lookahead& ahead, T* scratch) {
    const Block<T> turned{scratch, pitch}, strip{turned[dim], pitch};
    const Block<T> result = place(out, {b, b + 1}, all_columns(out), strip[kTileRows]);
    transpose(own, fields, dim, turned, true);
    for (Index first = 0, at = 0; first + 1 < fields; first += kTileRows) {
      const Index count = min(kTileRows, fields - 1 - first),
                  j = (first + 1) / kLanes<T> * kLanes<T>;
      multiply(as_is(own.at(first, 0)), turned.at(0, j), count, fields - j, dim, strip.at(0, j),
               false, &ahead);
      for (Index i = first; i < first + count; at += fields - ++i) {
        copy<T>(strip[i - first] + i + 1, fields - i - 1, result.data + at);
      }
    }
    write<T>(result, out, {b, b + 1}, all_columns(out));
  });
}

template <class T>
void backward_by_rows(const View& grad, const View& f, const View& df) {
  const Index fields = f.size[1], dim = f.size[2], wide = whole_vectors<T>(dim);
  const Index pitch = padded<T>(fields), size = fields * (pitch + wide) + width(grad);
  for_single_rows<T>(f, size, [&](Index b, Block<const T> own, Lookahead& ahead, T* scratch) {
    const Block<T> square{scratch, pitch}, spare{square[fields], wide};
    const T* slopes = borrow(grad, {b, b + 1}, all_columns(grad), spare[fields]).data;
    for (Index i = 0; i < fields; slopes += fields - ++i) {
      square[i][i] = 0;
      copy(slopes, fields - i - 1, square[i] + i + 1);
      for (Index j = i + 1; j < fields; ++j) square[j][i] = slopes[j - i - 1];
    }
    const View result = slice(df, b);
    const Block<T> to = place_padded(result, {0, fields}, {0, dim}, spare);
    multiply(as_is(square), own, fields, dim, fields, to, false, &ahead);
    write<T>(to, result, {0, fields}, {0, dim});
  });
}

}  // namespace

template <>
void Kernels<kIsa>::pair_inner_forward(View f, View out) {
  expect_floats("f", f, {f.size[0], f.size[1], f.size[2]});
  expect_result("out", out, {f.size[0], distinct_pairs(f.size[1])});
  const auto run = [&]<class T>(T) {
    if (by_single_rows<T>(f, false)) return forward_by_rows<T>(f, out);
    const Gram<T, false> gram{f};
    for_lanewise<T>(f, kNone, out, gram.row_cost, 0,
                    [&](const T* x, const T*, T* to, T*) { gram.terms({to, kLanes<T>}, x); });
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
    if (by_single_rows<T>(f, true)) return backward_by_rows<T>(grad, f, df);
    const Gram<T, false> gram{f};
    for_lanewise<T>(f, grad, df, gram.row_cost, gram.square_size,
                    [&](const T* x, const T* g, T* to, T* square) {
                      gram.gradient({g, kLanes<T>}, x, to, square);
                    });
  };
  with_precision(run, f, grad, df);
}

}  // namespace fastrec
