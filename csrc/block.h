// Blocks of a tensor, moved to and from scratch memory. This is where kernels stop seeing dtypes
// and strides. A view counts as a matrix here: its last two axes are joined into the columns.
#pragma once

#include "convert.h"
#include "parallel.h"

namespace fastrec {
namespace {

// Rows that are contiguous and lie `pitch` values apart.
template <class T>
struct Block {
  T* data;
  Index pitch;
  T* operator[](Index row) const { return data + row * pitch; }
  Block at(Index row, Index column) const { return {data + row * pitch + column, pitch}; }
  operator Block<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, pitch};
  }
};

template <class T>
using Source = std::type_identity_t<Block<const T>>;

inline Index width(const View& view) { return view.size[1] * view.size[2]; }
inline Range all_rows(const View& view) { return {0, view.size[0]}; }
inline Range all_columns(const View& view) { return {0, width(view)}; }

// The last two axes of one row.
inline View slice(const View& view, Index row) {
  return {view.data + row * view.stride[0] * view.item_bytes,
          view.dtype,
          view.item_bytes,
          {view.size[1], view.size[2], 1},
          {view.stride[1], view.stride[2], 1}};
}

// The distance between columns, or -1 where the last two axes do not join evenly.
inline Index column_step(const View& view) {
  if (view.size[2] == 1) return view.size[1] == 1 ? 1 : view.stride[1];
  const bool even = view.size[1] == 1 || view.stride[1] == view.size[2] * view.stride[2];
  return even ? view.stride[2] : -1;
}

template <class T>
void read(const View& view, Range rows, Range columns, Block<T> to) {
  const Index step = column_step(view), count = columns.size();
  if (count == 0) return;
  if (step == 1 && view.stride[0] == count && to.pitch == count) {
    return read_run(view, rows.begin * count + columns.begin, 1, rows.size() * count, to.data);
  }
  for (Index r = 0; r < rows.size(); ++r) {
    const Index start = (rows.begin + r) * view.stride[0];
    if (step >= 0) {
      read_run(view, start + columns.begin * step, step, count, to[r]);
      continue;
    }
    Index middle = columns.begin / view.size[2], last = columns.begin % view.size[2];
    for (Index done = 0, run; done < count; done += run, ++middle, last = 0) {
      run = min(view.size[2] - last, count - done);
      read_run(view, start + middle * view.stride[1] + last * view.stride[2], view.stride[2], run,
               to[r] + done);
    }
  }
}

template <class T>
void read_row(const View& view, Index row, T* to) {
  read(view, {row, row + 1}, all_columns(view), Block<T>{to, 0});
}

// The whole view, contiguous. Not for use inside a worker.
template <class T>
void read_all(const View& view, T* to) {
  const Index count = view.size[0], workers = workers_for(kMoveCost * count * width(view), count);
  parallel(workers, [&](Index worker) {
    const Range own = share(count, worker, workers);
    read(view, own, all_columns(view), Block<T>{to + own.begin * width(view), width(view)});
  });
}

// As `read`, with zeros after each row up to a whole vector.
template <class T>
void read_padded(const View& view, Range rows, Range columns, Block<T> to) {
  if (const Index whole = columns.size() / kLanes<T> * kLanes<T>; whole < columns.size()) {
    for (Index r = 0; r < rows.size(); ++r) store(to[r] + whole, Vec<T>{});
  }
  read(view, rows, columns, to);
}

template <class T>
bool can_borrow(const View& view) {
  return view.dtype == kDType<T> && column_step(view) == 1;
}

// The block where it lies if it can be used so, or else a copy in `scratch`.
template <class T>
Block<const T> borrow(const View& view, Range rows, Range columns, T* scratch) {
  if (can_borrow<T>(view)) {
    return {data<T>(view) + rows.begin * view.stride[0] + columns.begin, view.stride[0]};
  }
  read(view, rows, columns, Block<T>{scratch, columns.size()});
  return {scratch, columns.size()};
}

// Writes into a contiguous view. A block that `place` put there already is left alone.
template <class T>
void write(Source<T> from, const View& view, Range rows, Range columns) {
  const Index count = columns.size(), start = rows.begin * width(view) + columns.begin;
  if (view.dtype == kDType<T> && from.data == data<T>(view) + start) return;
  if (count == width(view) && from.pitch == count) {
    return write_run(from.data, rows.size() * count, view, start);
  }
  for (Index r = 0; r < rows.size(); ++r) write_run(from[r], count, view, start + r * width(view));
}

// Where to compute a block of a result before `write`: in the result itself if the types agree.
template <class T>
Block<T> place(const View& view, Range rows, Range columns, T* scratch) {
  if (view.dtype != kDType<T>) return {scratch, columns.size()};
  return {data<T>(view) + rows.begin * width(view) + columns.begin, width(view)};
}

// `borrow` and `place` for code that reads or writes whole vectors, past the end of a row.
template <class T>
Block<const T> borrow_padded(const View& view, Range rows, Range columns, Block<T> spare) {
  if (can_borrow<T>(view) && columns.size() % kLanes<T> == 0)
    return borrow(view, rows, columns, spare.data);
  read_padded(view, rows, columns, spare);
  return spare;
}

template <class T>
Block<T> place_padded(const View& view, Range rows, Range columns, Block<T> spare) {
  const bool direct = view.dtype == kDType<T> && columns.size() % kLanes<T> == 0;
  return direct ? place(view, rows, columns, spare.data) : spare;
}

// Whether a result, with its inputs, outgrows a core's share of cache and is better streamed.
template <class T>
bool should_stream(const View& view) {
  return view.dtype == kDType<T> && view.size[0] * width(view) * view.item_bytes >= 4 << 20;
}

// Memory that will be needed next, fetched a little at a time under some long computation.
class Lookahead {
 public:
  // Rows of a view; nothing is fetched unless they lie together.
  Lookahead(const View& view, Range rows) {
    if (column_step(view) != 1 || view.stride[0] != width(view)) return;
    next_ = view.data + rows.begin * width(view) * view.item_bytes;
    bytes_ = rows.size() * width(view) * view.item_bytes;
  }

  FASTREC_INLINE void step() {
    constexpr int kLines = 4, kToSecondLevel = 2;
    if (bytes_ < kLines * kLineBytes) return;
    unroll<kLines>([&](auto i) FASTREC_INLINE {
      __builtin_prefetch(next_ + i * kLineBytes, 0, kToSecondLevel);
    });
    next_ += kLines * kLineBytes;
    bytes_ -= kLines * kLineBytes;
  }

 private:
  const char* next_ = nullptr;
  Index bytes_ = 0;
};

// Fills a result with zeros, if it is given.
inline void write_zeros(const View& view) {
  if (!given(view)) return;
  const Index bytes = view.size[0] * width(view) * view.item_bytes;
  const Index workers = workers_for(bytes, bytes);
  parallel(workers, [&](Index worker) {
    const Range own = share(bytes, worker, workers, kLineBytes);
    clear(view.data + own.begin, own.size());
  });
}

}  // namespace
}  // namespace fastrec
