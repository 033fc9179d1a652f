// Small matrix products in register tiles, for operands that are in cache.
#pragma once

#include "bfloat16.h"

namespace fastrec {
namespace {

// 6 x 2 sums, 2 loaded vectors and a broadcast fill 16 registers; 6 x 4 does the same for 32.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kIsa == Isa::avx512 ? 4 : 2;

// The left operand, whose values are read one at a time and so may lie in any order.
template <class T>
struct Left {
  const T* data;
  Index row_step, depth_step;
  bool coarse = false;  // both operands may be rounded to bfloat16; one of the steps is then 1
};

template <class T>
Left<std::remove_const_t<T>> as_is(Block<T> block, bool coarse = false) {
  return {block.data, block.pitch, 1, coarse};
}

template <class T>
Left<std::remove_const_t<T>> transposed(Block<T> block, bool coarse = false) {
  return {block.data, 1, block.pitch, coarse};
}

// One register tile of a product: R rows of V vectors, from `row` and `column` on.
template <class T, int R, int V>
struct Tile {
  Index row, column;
  Vec<T> sums[R][V];

  // Calls body(row, column, sum) for each vector.
  template <class Body>
  FASTREC_INLINE void each(Body body) const {
    unroll<R * V>([&](auto i) FASTREC_INLINE {
      body(row + i / V, column + i % V * kLanes<T>, sums[i / V][i % V]);
    });
  }

  template <bool paired>
  FASTREC_INLINE void add_product(Left<T> a, Block<const T> b, Index depth) {
#pragma GCC unroll 2
    for (; depth > 0; --depth) {
      Vec<T> right[V];
      unroll<V>([&](auto v) FASTREC_INLINE { right[v] = load(b.data + v * kLanes<T>); });
      unroll<R>([&](auto r) FASTREC_INLINE {
        const T left = a.data[r * a.row_step];
        unroll<V>([&](auto v) FASTREC_INLINE {
          if constexpr (paired) {
            sums[r][v] = add_pair_products(sums[r][v], repeated(left), right[v]);
          } else {
            sums[r][v] += left * right[v];
          }
        });
      });
      a.data += a.depth_step;
      b.data += b.pitch;
    }
  }
};

// `strip_at(row, height)` gives those rows of the left operand.
template <bool paired, class T, class Strip, class Emit>
__attribute__((noinline)) void for_tiles(Strip strip_at, Source<T> b, Index rows, Index columns,
                                         Index depth, Source<T> target, Emit emit,
                                         Lookahead* ahead) {
  for (Index row = 0, height; row < rows; row += height) {
    // Two tiles of 4 keep the multipliers busy; one of 6 and one of 2 would not.
    const Index left = rows - row;
    height = left > kTileRows && left < 2 * kTileRows ? (left + 1) / 2 : min(left, kTileRows);
    const Left<T> strip = strip_at(row, height);
    with_constant<kTileRows>(height, [&](auto R) FASTREC_INLINE {
      for (Index column = 0; column < columns; column += kTileVectors * kLanes<T>) {
        const Index vectors = ceil_div(columns - column, kLanes<T>);
        with_constant<kTileVectors>(vectors, [&](auto V) FASTREC_INLINE {
          Tile<T, decltype(R)::value, V> tile{row, column, {}};
          if (target.data)
            tile.each([&](Index r, Index c, auto) FASTREC_INLINE {
              if ((c - column) * sizeof(T) % kLineBytes == 0) __builtin_prefetch(target[r] + c);
            });
          if (ahead) ahead->step();
          tile.template add_product<paired>(strip, b.at(0, column), depth);
          emit(tile);
        });
      }
    });
  }
}

// Calls emit(tile) for every tile of a @ b, which is [rows, columns]. The rows of b must be
// readable up to a whole vector, and b should fit in the first-level cache. The part of
// `target` under a tile is fetched while the tile is computed.
template <class T, class Emit>
void product(Left<T> a, Source<T> b, Index rows, Index columns, Index depth, Source<T> target,
             Emit emit, Lookahead* ahead = nullptr) {
  if constexpr (kHasPairs<T>) {
    constexpr Index kLeastSide = 16;  // that pays for rounding the operands
    if (a.coarse && min(min(rows, depth), columns - 1) >= kLeastSide) {
      const Index pairs = ceil_div(depth, 2), length = whole_vectors<T>(pairs);
      const Index pitch =
          columns > kTileVectors * kLanes<T> ? padded<T>(columns) : whole_vectors<T>(columns);
      const Buffer<T> memory(pairs * pitch + length * kLanes<T>);
      const Block<T> right{memory, pitch};
      pair_rows(b, depth, columns, right);
      Index first = -kLanes<T>;  // of the vector of rows that a transposed operand has ready
      const auto strip_at = [&, to = right[pairs]](Index row, Index height) -> Left<T> {
        const T* from = a.data + row * a.row_step;
        if (a.depth_step == 1) {
          pair_columns(Block<const T>{from, a.row_step}, height, depth, {to, length});
          return {to, length, 1};
        }
        if (row + height > first + kLanes<T>) {
          first = row;
          pair_rows(Block<const T>{from, a.depth_step}, depth, min(rows - row, kLanes<T>),
                    {to, kLanes<T>});
        }
        return {to + (row - first), 1, kLanes<T>};
      };
      return for_tiles<true, T>(strip_at, right, rows, columns, pairs, target, emit, ahead);
    }
  }
  const auto strip_at = [a](Index row, Index) FASTREC_INLINE {
    return Left<T>{a.data + row * a.row_step, a.row_step, a.depth_step};
  };
  for_tiles<false, T>(strip_at, b, rows, columns, depth, target, emit, ahead);
}

// c = a @ b, or c += a @ b with `add`. The rows of c are written up to a whole vector.
template <class T>
void multiply(Left<T> a, Source<T> b, Index rows, Index columns, Index depth, Block<T> c, bool add,
              Lookahead* ahead = nullptr) {
  product(
      a, b, rows, columns, depth, c,
      [=](const auto& tile) FASTREC_INLINE {
        if (add) {
          tile.each([&](Index r, Index j, Vec<T> sum)
                        FASTREC_INLINE { store(c[r] + j, sum + load(c[r] + j)); });
        } else {
          tile.each([&](Index r, Index j, Vec<T> sum) FASTREC_INLINE { store(c[r] + j, sum); });
        }
      },
      ahead);
}

// Both operands hold one matrix in each lane here, so that small matrices waste none. An entry is
// a whole vector, and `row_step` runs along the rows of a and along the columns of b.
constexpr int kLanewiseTile = kIsa == Isa::avx512 ? 4 : 3;

// Calls emit(row, column, vector) for the given rows and columns of a @ b in every lane.
template <class T, class Emit>
__attribute__((noinline)) void lanewise_product(Left<T> a, Left<T> b, Range rows, Range columns,
                                                Index depth, Emit emit) {
  for (Index row = rows.begin; row < rows.end; row += kLanewiseTile) {
    with_constant<kLanewiseTile>(rows.end - row, [&](auto height) FASTREC_INLINE {
      for (Index column = columns.begin; column < columns.end; column += 4) {
        with_constant<4>(columns.end - column, [&](auto breadth) FASTREC_INLINE {
          constexpr int R = decltype(height)::value, C = breadth;
          Vec<T> sums[R][C] = {};
          const T *left = a.data + row * a.row_step, *right = b.data + column * b.row_step;
          for (Index k = 0; k < depth; ++k, left += a.depth_step, right += b.depth_step) {
            Vec<T> held[R];
            unroll<R>([&](auto r) FASTREC_INLINE { held[r] = load(left + r * a.row_step); });
            unroll<C>([&](auto c) FASTREC_INLINE {
              const Vec<T> other = load(right + c * b.row_step);
              unroll<R>([&](auto r) FASTREC_INLINE { sums[r][c] += held[r] * other; });
            });
          }
          unroll<R * C>([&](auto i) FASTREC_INLINE {
            emit(row + i / C, column + i % C, sums[i / C][i % C]);
          });
        });
      }
    });
  }
}

}  // namespace
}  // namespace fastrec
