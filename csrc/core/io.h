// Moves blocks between a tensor and scratch memory, converting them to and from the compute type.
// Beyond this header, kernels need not know a tensor's dtype or strides.
#pragma once

#include "core/parallel.h"
#include "core/view.h"
#include "simd/convert.h"
#include "simd/copy.h"
#include "simd/prefetch.h"

namespace fastrec {
namespace {

// Reads `count` values that lie `stride` apart, from element `offset` of the view on.
template <class T>
FASTREC_INLINE inline void read_values(const View& view, Index offset, Index stride, Index count,
                                       T* to) {
  if (view.dtype == kDType<T>) {
    const T* from = data<T>(view) + offset;
    if (stride == 1) return copy(from, count, to);
    for (Index i = 0; i < count; ++i) to[i] = from[i * stride];
  } else if constexpr (std::is_same_v<T, float>) {
    const auto decode =
        view.dtype == DType::bf16 ? decode_values<BFloat16> : decode_values<Float16>;
    decode(data<std::uint16_t>(view) + offset, stride, count, to);
  }
}

// Writes `count` consecutive values, from element `offset` of the view on.
template <class T>
FASTREC_INLINE inline void write_values(const T* from, Index count, const View& view,
                                        Index offset) {
  if (view.dtype == kDType<T>) {
    copy(from, count, data<T>(view) + offset);
  } else if constexpr (std::is_same_v<T, float>) {
    const auto encode =
        view.dtype == DType::bf16 ? encode_values<BFloat16> : encode_values<Float16>;
    encode(from, count, data<std::uint16_t>(view) + offset);
  }
}

// Copies view[rows, columns] to a block.
template <class T>
void read(const View& view, Range rows, Range columns, Block<T> to) {
  const Index stride = column_stride(view), count = columns.size();
  if (count == 0) return;
  if (stride == 1 && view.stride[0] == count && to.ld == count) {
    return read_values(view, rows.begin * count + columns.begin, 1, rows.size() * count, to.data);
  }
  for (Index r = 0; r < rows.size(); ++r) {
    const Index start = (rows.begin + r) * view.stride[0];
    if (stride >= 0) {
      read_values(view, start + columns.begin * stride, stride, count, to[r]);
      continue;
    }
    // The columns have no common stride, so they are read one stretch of the last axis at a time.
    Index middle = columns.begin / view.size[2], last = columns.begin % view.size[2];
    for (Index done = 0; done < count; ++middle, last = 0) {
      const Index length = min(view.size[2] - last, count - done);
      read_values(view, start + middle * view.stride[1] + last * view.stride[2], view.stride[2],
                  length, to[r] + done);
      done += length;
    }
  }
}

template <class T>
void read_row(const View& view, Index row, T* to) {
  read(view, {row, row + 1}, all_columns(view), Block<T>{to, 0});
}

// Makes a contiguous copy of the whole view, in parallel. Do not call it inside a worker.
template <class T>
void read_all(const View& view, T* to) {
  const Index count = view.size[0], size = row_size(view);
  const Index workers = worker_count(kMoveCost * count * size, count);
  parallel_workers(workers, [&](Index worker) {
    const Range rows = even_part(count, worker, workers);
    read(view, rows, all_columns(view), Block<T>{to + rows.begin * size, size});
  });
}

// Reads a block, and pads each row with zeros to a whole vector.
template <class T>
void read_padded(const View& view, Range rows, Range columns, Block<T> to) {
  const Index tail = columns.size() / kLanes<T> * kLanes<T>;
  if (tail < columns.size()) {
    for (Index r = 0; r < rows.size(); ++r) store(to[r] + tail, Vec<T>{});
  }
  read(view, rows, columns, to);
}

template <class T>
bool can_read_in_place(const View& view) {
  return view.dtype == kDType<T> && column_stride(view) == 1;
}

// Returns view[rows, columns]: in place if its dtype and strides allow, or else copied to
// `scratch`.
template <class T>
Block<const T> input_block(const View& view, Range rows, Range columns, T* scratch) {
  if (can_read_in_place<T>(view)) {
    return {data<T>(view) + rows.begin * view.stride[0] + columns.begin, view.stride[0]};
  }
  read(view, rows, columns, Block<T>{scratch, columns.size()});
  return {scratch, columns.size()};
}

// Returns where to compute view[rows, columns]: in place if its dtype is T, or else in `scratch`.
// Either way, pass the block to `write` afterwards.
template <class T>
Block<T> output_block(const View& view, Range rows, Range columns, T* scratch) {
  if (view.dtype != kDType<T>) return {scratch, columns.size()};
  return {data<T>(view) + rows.begin * row_size(view) + columns.begin, row_size(view)};
}

// Copies a block to view[rows, columns], unless it is there already. The view is contiguous.
template <class T>
void write(ConstBlock<T> from, const View& view, Range rows, Range columns) {
  const Index count = columns.size(), start = rows.begin * row_size(view) + columns.begin;
  if (view.dtype == kDType<T> && from.data == data<T>(view) + start) return;
  if (count == row_size(view) && from.ld == count) {
    return write_values(from.data, rows.size() * count, view, start);
  }
  for (Index r = 0; r < rows.size(); ++r) {
    write_values(from[r], count, view, start + r * row_size(view));
  }
}

// These two are `input_block` and `output_block` for code that rounds each row up to whole vectors.
template <class T>
Block<const T> padded_input_block(const View& view, Range rows, Range columns, Block<T> scratch) {
  if (can_read_in_place<T>(view) && columns.size() % kLanes<T> == 0) {
    return input_block(view, rows, columns, scratch.data);
  }
  read_padded(view, rows, columns, scratch);
  return scratch;
}

template <class T>
Block<T> padded_output_block(const View& view, Range rows, Range columns, Block<T> scratch) {
  const bool in_place = view.dtype == kDType<T> && columns.size() % kLanes<T> == 0;
  return in_place ? output_block(view, rows, columns, scratch.data) : scratch;
}

// Returns whether an output should be written with non-temporal stores.
template <class T>
bool prefers_non_temporal(const View& view) {
  constexpr Index kMinBytes = 4 << 20;  // with its inputs, this outgrows a core's share of cache
  return view.dtype == kDType<T> && view.size[0] * row_size(view) * view.item_bytes >= kMinBytes;
}

// Fills an output with zeros, if it is given.
inline void write_zeros(const View& view) {
  if (!given(view)) return;
  const Index bytes = view.size[0] * row_size(view) * view.item_bytes;
  const Index workers = worker_count(bytes, bytes);
  parallel_workers(workers, [&](Index worker) {
    const Range part = even_part(bytes, worker, workers, kLineBytes);
    fill_zero(view.data + part.begin, part.size());
  });
}

// Prefetches rows of a view into L2, a few cache lines at each step of some long computation.
// It does nothing unless the rows are contiguous.
class RowPrefetcher {
 public:
  RowPrefetcher(const View& view, Range rows) {
    if (column_stride(view) != 1 || view.stride[0] != row_size(view)) return;
    next_ = view.data + rows.begin * row_size(view) * view.item_bytes;
    bytes_ = rows.size() * row_size(view) * view.item_bytes;
  }

  FASTREC_INLINE void step() {
    constexpr int kLines = 4;
    if (bytes_ < kLines * kLineBytes) return;
    unroll<kLines>([&](auto i) FASTREC_INLINE { prefetch_to_l2(next_ + i * kLineBytes); });
    next_ += kLines * kLineBytes;
    bytes_ -= kLines * kLineBytes;
  }

 private:
  const char* next_ = nullptr;
  Index bytes_ = 0;
};

}  // namespace
}  // namespace fastrec
