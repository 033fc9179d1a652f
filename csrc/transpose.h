// Transposed blocks, which put rows across the vector lanes.
#pragma once

#include "block.h"

namespace fastrec {
namespace {

// Interleaves the lower or upper halves of each 16-byte group of two vectors.
template <class T, int upper>
struct Zip {
  constexpr int operator()(int i) const {
    constexpr int group = 16 / sizeof(T);
    return i / group * group + upper * group / 2 + i % group / 2 + i % 2 * kLanes<T>;
  }
};

// Takes the even or odd runs of `step` lanes from two vectors in turn.
template <class T, int step, int odd>
struct Exchange {
  constexpr int operator()(int i) const {
    return (i & step ? kLanes<T> + i - step : i) + odd * step;
  }
};

// Transposes a square of vectors: first inside each 16-byte group, where x86 shuffles are cheap,
// and then by exchanging groups.
template <class T>
FASTREC_INLINE inline void transpose_square(Vec<T> (&rows)[kLanes<T>]) {
  constexpr int lanes = kLanes<T>, group = 16 / sizeof(T);
  unroll<group / 2>([&](auto) FASTREC_INLINE {
    Vec<T> zipped[lanes];
    unroll<lanes>([&](auto r) FASTREC_INLINE {
      const int first = r / group * group + r % group / 2;
      zipped[r] = shuffle(rows[first], rows[first + group / 2], Zip<T, r % 2>{});
    });
    unroll<lanes>([&](auto r) FASTREC_INLINE { rows[r] = zipped[r]; });
  });
  unroll<kVectorBytes / 32 * lanes>([&](auto i) FASTREC_INLINE {
    constexpr int step = 16 / sizeof(T) << i / kLanes<T>, r = i % kLanes<T>;
    if constexpr (!(r & step)) {
      const Vec<T> a = rows[r], b = rows[r + step];
      rows[r] = shuffle(a, b, Exchange<T, step, 0>{});
      rows[r + step] = shuffle(a, b, Exchange<T, step, 1>{});
    }
  });
}

// to[c][r] = from[r][c]. With `pad`, the rows of `to` are filled with zeros to a whole vector.
template <class T>
void transpose(Source<T> from, Index rows, Index columns, Block<T> to, bool pad) {
  constexpr int lanes = kLanes<T>;
  for (Index r = 0; r < rows; r += lanes) {
    for (Index c = 0; c < columns; c += lanes) {
      Vec<T> square[lanes];
      if (r + lanes <= rows && c + lanes <= columns) {
        unroll<lanes>([&](auto i) FASTREC_INLINE { square[i] = load(from[r + i] + c); });
        transpose_square<T>(square);
        unroll<lanes>([&](auto i) FASTREC_INLINE { store(to[c + i] + r, square[i]); });
        continue;
      }
      unroll<lanes>([&](auto i) FASTREC_INLINE {
        square[i] = r + i < rows ? load_some(from[r + i] + c, columns - c) : Vec<T>{};
      });
      transpose_square<T>(square);
      unroll<lanes>([&](auto i) FASTREC_INLINE {
        if (c + i < columns) store_some(to[c + i] + r, square[i], pad ? lanes : rows - r);
      });
    }
  }
}

// Calls body(rows, columns, scratch) for pieces of a block that are small enough for the stack.
template <class T, class Body>
void for_pieces(Range rows, Range columns, Body body) {
  constexpr Index kColumns = 240;  // not a power of two, so the rows fall in different cache sets
  alignas(kLineBytes) T scratch[kLanes<T> * kColumns];
  for (Index r = rows.begin; r < rows.end; r += kLanes<T>) {
    for (Index c = columns.begin; c < columns.end; c += kColumns) {
      body(rows.from(r, kLanes<T>), columns.from(c, kColumns), scratch);
    }
  }
}

// to[column][row], with zeros after the last row up to a whole vector.
template <class T>
void read_transposed(const View& view, Range rows, Range columns, Block<T> to) {
  for_pieces<T>(rows, columns, [&](Range r, Range c, T* scratch) {
    transpose(borrow(view, r, c, scratch), r.size(), c.size(),
              to.at(c.begin - columns.begin, r.begin - rows.begin), true);
  });
}

template <class T>
void write_transposed(Source<T> from, const View& view, Range rows, Range columns) {
  for_pieces<T>(rows, columns, [&](Range r, Range c, T* scratch) {
    const Block<T> to = place(view, r, c, scratch);
    transpose(from.at(c.begin - columns.begin, r.begin - rows.begin), c.size(), r.size(), to,
              false);
    write<T>(to, view, r, c);
  });
}

}  // namespace
}  // namespace fastrec
