// Reads and writes blocks transposed, which puts a tensor's rows across the vector lanes.
#pragma once

#include "core/io.h"
#include "simd/transpose.h"

namespace fastrec {
namespace {

// Whether the rows that a transpose writes are padded with zeros to a whole vector.
enum class Padding { none, zeros };

// Prefetches a little further along a row. A transpose follows more rows at once than the hardware
// prefetcher does, and stores that miss the cache wait for each other.
FASTREC_INLINE inline void prefetch_ahead(const void* address) {
  constexpr std::uintptr_t kBytesAhead = 3 * kLineBytes;
  prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(address) + kBytesAhead));
}

// to[c][r] = from[r][c]
template <class T>
void transpose(ConstBlock<T> from, Index rows, Index columns, Block<T> to, Padding padding) {
  constexpr int lanes = kLanes<T>;
  const bool pad = padding == Padding::zeros;
  for (Index r = 0; r < rows; r += lanes) {
    for (Index c = 0; c < columns; c += lanes) {
      Vec<T> square[lanes];
      if (r + lanes <= rows && c + lanes <= columns) {
        unroll<lanes>([&](auto i) FASTREC_INLINE {
          square[i] = load(from[r + i] + c);
          prefetch_ahead(rows > columns ? to[c + i] + r : from[r + i] + c);
        });
        transpose_square<T>(square);
        unroll<lanes>([&](auto i) FASTREC_INLINE { store(to[c + i] + r, square[i]); });
        continue;
      }
      unroll<lanes>([&](auto i) FASTREC_INLINE {
        square[i] = r + i < rows ? load_partial(from[r + i] + c, columns - c) : Vec<T>{};
      });
      transpose_square<T>(square);
      unroll<lanes>([&](auto i) FASTREC_INLINE {
        if (c + i < columns) store_partial(to[c + i] + r, square[i], pad ? lanes : rows - r);
      });
    }
  }
}

// Calls body(rows, columns, scratch) for tiles of a block that are small enough for the stack.
template <class T, class Body>
void for_stack_tiles(Range rows, Range columns, Body body) {
  constexpr Index kColumns = 240;  // not a power of two, so the rows fall in different cache sets
  alignas(kLineBytes) T scratch[kLanes<T> * kColumns];
  for (Index r = rows.begin; r < rows.end; r += kLanes<T>) {
    for (Index c = columns.begin; c < columns.end; c += kColumns) {
      body(rows.subrange(r, kLanes<T>), columns.subrange(c, kColumns), scratch);
    }
  }
}

// to[column][row] = view[row, column], with zeros after the last row up to a whole vector.
template <class T>
void read_transposed(const View& view, Range rows, Range columns, Block<T> to) {
  for_stack_tiles<T>(rows, columns, [&](Range r, Range c, T* scratch) {
    transpose(input_block(view, r, c, scratch), r.size(), c.size(),
              to.at(c.begin - columns.begin, r.begin - rows.begin), Padding::zeros);
  });
}

// view[row, column] = from[column][row]
template <class T>
void write_transposed(ConstBlock<T> from, const View& view, Range rows, Range columns) {
  for_stack_tiles<T>(rows, columns, [&](Range r, Range c, T* scratch) {
    const Block<T> to = output_block(view, r, c, scratch);
    transpose(from.at(c.begin - columns.begin, r.begin - rows.begin), c.size(), r.size(), to,
              Padding::none);
    write<T>(to, view, r, c);
  });
}

}  // namespace
}  // namespace fastrec
