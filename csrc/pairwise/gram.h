// The Gram matrix G[i, j] = <f[b, i, :], f[b, j, :]> of each row of f [B, N, M], and its gradient.
// Each vector lane holds one row of the batch, so a small M wastes no lanes.
#pragma once

#include "core/io.h"
#include "gemm/lanewise.h"
#include "pairwise/triangle.h"

namespace fastrec {
namespace {

// Works on one vector's worth of rows, transposed into x [N * M][lane]. G is a packed triangle,
// which is strict unless `with_diagonal`.
template <class T, bool with_diagonal>
struct Gram {
  static constexpr int lanes = kLanes<T>;
  Index fields, dim;

  explicit Gram(const View& f) : fields(f.size[1]), dim(f.size[2]) {}

  double row_work() const { return (fields + 2 * kMoveCost) * fields * dim; }
  Index backward_scratch_size() const { return fields * fields * lanes; }

  // Writes gram[pair][lane].
  void forward(const T* x, Block<T> gram) const {
    const LanewiseMatrix<T> matrix{x, dim * lanes, lanes};
    const auto epilogue = [gram, n = fields](Index i, Index j, Vec<T> sum) FASTREC_INLINE {
      if (with_diagonal ? i <= j : i < j) store(gram[triangle_index(n, i, j) - omitted(n)], sum);
    };
    for (Range rows : Blocks{{0, fields}, kLanewiseTileRows}) {
      const Range columns{with_diagonal ? rows.begin : rows.begin + 1, fields};
      lanewise_gemm(matrix, matrix, rows, columns, dim, epilogue);
    }
  }

  // grad_x = (grad_gram + grad_gram^T) @ x, with the symmetric matrix unpacked into `scratch`.
  void backward(Block<const T> grad_gram, const T* x, T* grad_x, T* scratch) const {
    const Block<T> result{grad_x, lanes}, symmetric{scratch, lanes};
    const Index n = fields;
    for (Index i = 0; i < n; ++i) {
      store(symmetric[i * n + i], with_diagonal ? 2 * load(grad_gram[i]) : Vec<T>{});
    }
    for_off_diagonal(n, [=](Index pair, Index i, Index j) {
      const Vec<T> value = load(grad_gram[pair - omitted(n)]);
      store(symmetric[i * n + j], value);
      store(symmetric[j * n + i], value);
    });
    lanewise_gemm<T>({scratch, n * lanes, lanes}, {x, lanes, dim * lanes}, {0, n}, {0, dim}, n,
                     [result, m = dim](Index i, Index j, Vec<T> sum)
                         FASTREC_INLINE { store(result[i * m + j], sum); });
  }

 private:
  // Returns how many entries at the start of the full triangle are not stored.
  static constexpr Index omitted(Index n) { return with_diagonal ? 0 : n; }
};

}  // namespace
}  // namespace fastrec
