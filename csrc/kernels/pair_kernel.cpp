// out[b, p] = sum_{a, c} f[b, j, a] * kernel[a, p, c] * f[b, i, c] for the pairs p = (i, j), i < j.
// A kernel of shape [1, P, M] stands for diagonal matrices.
//
// Rows lie across the lanes, so a small M wastes none. The matrices of all pairs that share their
// first field are stacked into one tall matrix, whose rows (j, a) line up with those of f.
// by_pairs.h takes over where there are few rows for the size of a matrix.
#include "by_pairs.h"
#include "product.h"
#include "transpose.h"
#include "triangle.h"

namespace fastrec {
namespace {

template <class T>
constexpr Index kRows = 256 / sizeof(T);  // of f in a block: whole tiles, and 4 lines a row
constexpr Index kStackRows = 96;          // of the tall matrix at a time: 24 KB of products

template <class T>
struct Problem {
  const View &f, &kernel;
  Index batch = f.size[0], fields = f.size[1], dim = f.size[2], pairs = kernel.size[1];
  Index height = kernel.size[0];  // of one pair's kernel: M, or 1 if it is diagonal
  bool diagonal = height == 1, rounds = coarse(kernel);
  Index group = max(1, kStackRows / dim);  // pairs at a time
  double work = double(batch) * pairs * (dim * (height + 4) + 2 * kMoveCost);
  Index workers = workers_for(work, ceil_div(batch, kLanes<T>));
  Index rows = block_size(batch, workers, kRows<T>, 2 * kLanes<T>);
  Buffer<T> stacked{pairs * height * dim};  // [p][a][c]

  void stack_kernel() const {
    const Index span = ceil_div(4096, dim);
    for_tasks<T>(ceil_div(pairs, span), 2 * kMoveCost * pairs * height * dim, 0,
                 [&](Index task, T*) {
                   const View view = kernel;
                   for (Index a = 0; a < height; ++a) {
                     for (Index p = task * span; p < min(pairs, (task + 1) * span); ++p) {
                       read_run<T>(view, a * view.stride[0] + p * view.stride[1], view.stride[2],
                                   dim, matrix(p) + a * dim);
                     }
                   }
                 });
  }

  T* matrix(Index pair) const { return stacked + pair * height * dim; }

  // Calls body(i, j, pair, count) for `count` pairs from (i, j) on, which share i.
  template <class Body>
  void for_groups(Body body) const {
    for (Index i = 0, pair = 0; i < fields; ++i) {
      for (Index j = i + 1, count; j < fields; j += count, pair += count) {
        body(i, j, pair, count = min(group, fields - j));
      }
    }
  }
};

// Calls body(column) for tiles of V vectors of rows, which keeps that many sums independent.
template <class T, class Body>
FASTREC_INLINE inline void for_columns(Index rows, Body body) {
  for (Index column = 0; column < rows; column += 4 * kLanes<T>) {
    with_constant<4>(ceil_div(rows - column, kLanes<T>),
                     [&](auto V) FASTREC_INLINE { body(column, V); });
  }
}

// to[b] = sum_a x[a][b] * y[a][b], with each a weighted if `weighted`.
template <bool weighted, class T>
FASTREC_INLINE inline void column_dots(const T* weights, Block<T> x, Block<T> y, Index dim,
                                       Index rows, T* to) {
  for_columns<T>(rows, [=](Index column, auto count) FASTREC_INLINE {
    constexpr int V = count;
    Vec<T> sums[V] = {};
    for (Index a = 0; a < dim; ++a) {
      unroll<V>([&](auto v) FASTREC_INLINE {
        const Vec<T> left = load(x[a] + column + v * kLanes<T>);
        sums[v] += (weighted ? weights[a] * left : left) * load(y[a] + column + v * kLanes<T>);
      });
    }
    unroll<V>([&](auto v) FASTREC_INLINE { store(to + column + v * kLanes<T>, sums[v]); });
  });
}

template <class T>
void forward(const Problem<T>& problem, const View& out) {
  const Index dim = problem.dim, pitch = problem.rows, values = problem.fields * dim;
  const Index size = (values + problem.group * dim + problem.fields) * pitch;
  for_tasks<T>(ceil_div(problem.batch, pitch), problem.work, size, [&](Index task, T* scratch) {
    const Range rows = all_rows(out).from(task * pitch, pitch);
    const Block<T> f{scratch, pitch}, sums{f[values], pitch}, mapped{sums[problem.fields], pitch};
    read_transposed(problem.f, rows, {0, values}, f);
    problem.for_groups([&](Index i, Index j, Index pair, Index count) {
      const Block<T> first = f.at(i * dim, 0);
      if (!problem.diagonal) {
        multiply(Left<T>{problem.matrix(pair), dim, 1, problem.rounds}, first, count * dim,
                 rows.size(), dim, mapped, false);
      }
      for (Index k = 0; k < count; ++k) {
        const Block<T> second = f.at((j + k) * dim, 0);
        if (problem.diagonal) {
          column_dots<true>(problem.matrix(pair + k), first, second, dim, rows.size(), sums[j + k]);
        } else {
          column_dots<false, T>(nullptr, mapped.at(k * dim, 0), second, dim, rows.size(),
                                sums[j + k]);
        }
      }
      if (j + count < problem.fields) return;
      const Range done{pair + count - (problem.fields - i - 1), pair + count};
      write_transposed<T>(sums.at(i + 1, 0), out, rows, done);
    });
  });
}

// One block of rows, transposed, and where its gradients go; either may be null.
template <class T>
struct Slopes {
  Block<T> f, df, grad;  // [N * M or P][row]
  Block<T> dkernel;      // [p * height + a][c]
  Index rows;
};

template <class T>
void diagonal_backward(const Problem<T>& problem, const Slopes<T> s, Index i, Index j, Index pair) {
  const Index dim = problem.dim;
  const T *g = s.grad[pair], *weights = problem.matrix(pair);
  for (Index m = 0; m < dim; ++m) {
    const Index x = i * dim + m, y = j * dim + m;
    const T weight = weights[m];
    Vec<T> sum{};
    for (Index b = 0; b < s.rows; b += kLanes<T>) {
      const Vec<T> to_x = load(g + b) * load(s.f[y] + b), first = load(s.f[x] + b);
      sum += to_x * first;
      if (!s.df.data) continue;
      store(s.df[x] + b, load(s.df[x] + b) + weight * to_x);
      store(s.df[y] + b, load(s.df[y] + b) + weight * load(g + b) * first);
    }
    if (s.dkernel.data) s.dkernel[pair][m] += sum_lanes(sum);
  }
}

// With u = grad * f_j:  df_i += kernel^T u,  df_j += grad * (kernel f_i),  dkernel += u f_i^T.
template <class T>
void matrix_backward(const Problem<T>& problem, const Slopes<T> s, Source<T> first_by_row, Index i,
                     Index j, Index pair, Index count, Block<T> u) {
  const Index dim = problem.dim, tall = count * dim;
  const Block<T> stack{problem.matrix(pair), dim};
  if (s.df.data)
    multiply(as_is(stack, problem.rounds), s.f.at(i * dim, 0), tall, s.rows, dim, u, false);
  for (Index k = 0; k < count; ++k) {
    for_columns<T>(s.rows, [=](Index column, auto vectors) FASTREC_INLINE {
      constexpr int V = vectors;
      Vec<T> g[V];
      unroll<V>([&](auto v)
                    FASTREC_INLINE { g[v] = load(s.grad[pair + k] + column + v * kLanes<T>); });
      for (Index row = k * dim; row < (k + 1) * dim; ++row) {
        const Index at = (j * dim + row) * s.f.pitch + column;
        T* own = u[row] + column;
        unroll<V>([&](auto v) FASTREC_INLINE {
          constexpr int step = v * kLanes<T>;
          if (s.df.data)
            store(s.df.data + at + step, load(s.df.data + at + step) + g[v] * load(own + step));
          store(own + step, g[v] * load(s.f.data + at + step));
        });
      }
    });
  }
  if (s.df.data)
    multiply(transposed(stack, problem.rounds), u, dim, s.rows, tall, s.df.at(i * dim, 0), true);
  if (s.dkernel.data)
    multiply(as_is(u, problem.rounds), first_by_row, tall, dim, s.rows, s.dkernel.at(pair * dim, 0),
             true);
}

template <class T>
void backward(const Problem<T>& problem, const View& grad, const View& df, const View& dkernel) {
  const Index dim = problem.dim, pitch = problem.rows, values = problem.fields * dim;
  const Index wide = whole_vectors<T>(dim);
  const Index part_size = given(dkernel) ? problem.pairs * problem.height * wide : 0;
  const Buffer<T> parts(problem.workers * part_size);
  parallel(problem.workers, [&](Index worker) {
    const Range own = share(problem.batch, worker, problem.workers, kLanes<T>);
    const Buffer<T> scratch((2 * values + problem.pairs + problem.group * dim + wide) * pitch);
    const Block<T> f{scratch, pitch}, slopes{f[values], pitch}, g{slopes[values], pitch};
    const Block<T> u{g[problem.pairs], pitch}, first_by_row{u[problem.group * dim], wide};
    T* part = parts + worker * part_size;
    clear(part, part_size);
    for (Index b = own.begin; b < own.end; b += pitch) {
      const Range rows = own.from(b, pitch);
      read_transposed(problem.f, rows, {0, values}, f);
      read_transposed(grad, rows, all_columns(grad), g);
      clear(slopes.data, given(df) ? values * pitch : 0);
      const Slopes<T> s{f,
                        {given(df) ? slopes.data : nullptr, pitch},
                        g,
                        {given(dkernel) ? part : nullptr, wide},
                        rows.size()};
      problem.for_groups([&](Index i, Index j, Index pair, Index count) {
        if (problem.diagonal) {
          for (Index k = 0; k < count; ++k) diagonal_backward(problem, s, i, j + k, pair + k);
          return;
        }
        if (j == i + 1 && given(dkernel))
          read_padded(problem.f, rows, {i * dim, j * dim}, first_by_row);
        matrix_backward(problem, s, first_by_row, i, j, pair, count, u);
      });
      if (given(df)) write_transposed<T>(slopes, df, rows, {0, values});
    }
  });
  if (!given(dkernel)) return;
  for_tasks<T>(problem.height, kMoveCost * problem.workers * part_size, 0, [&](Index a, T*) {
    for (Index p = 0; p < problem.pairs; ++p) {
      T* row = parts + (p * problem.height + a) * wide;
      add_parts(row, wide, problem.workers, part_size);
      write_run(row, dim, dkernel, (a * problem.pairs + p) * dim);
    }
  });
}

// Checks what both directions take, and says whether there is anything to multiply.
bool has_pairs(const View& f, const View& kernel) {
  const Index dim = f.size[2], pairs = distinct_pairs(f.size[1]);
  expect_floats("f", f, {f.size[0], f.size[1], dim});
  expect_floats("kernel", kernel, {kernel.size[0] == 1 ? 1 : dim, pairs, dim});
  return f.size[0] > 0 && pairs > 0 && dim > 0;
}

}  // namespace

template <>
void Kernels<kIsa>::pair_kernel_forward(View f, View kernel, View out) {
  expect_result("out", out, {f.size[0], kernel.size[1]});
  if (!has_pairs(f, kernel)) return write_zeros(out);
  const auto run = [&]<class T>(T) {
    if (ByPairs<T>::suits(f, kernel)) return ByPairs<T>(f, kernel).forward(out);
    const Problem<T> problem{f, kernel};
    problem.stack_kernel();
    forward(problem, out);
  };
  with_precision(run, f, kernel, out);
}

template <>
void Kernels<kIsa>::pair_kernel_backward(View grad, View f, View kernel, View df, View dkernel) {
  expect_floats("grad", grad, {f.size[0], kernel.size[1]});
  expect_optional_result("df", df, {f.size[0], f.size[1], f.size[2]});
  expect_optional_result("dkernel", dkernel, {kernel.size[0], kernel.size[1], kernel.size[2]});
  if (!has_pairs(f, kernel)) return write_zeros(df), write_zeros(dkernel);
  const auto run = [&]<class T>(T) {
    if (ByPairs<T>::suits(f, kernel)) return ByPairs<T>(f, kernel).backward(grad, df, dkernel);
    const Problem<T> problem{f, kernel};
    problem.stack_kernel();
    backward(problem, grad, df, dkernel);
  };
  with_precision(run, f, kernel, grad, df, dkernel);
}

}  // namespace fastrec
