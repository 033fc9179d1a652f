// A view's geometry and dtype. From here on a view counts as a matrix, whose columns are its last
// two axes joined.
#pragma once

#include "core/block.h"

namespace fastrec {
namespace {

constexpr View kNone{};

template <class T>
constexpr DType kDType = std::is_same_v<T, double> ? DType::f64 : DType::f32;

// Returns whether the argument is a tensor, and not None.
inline bool given(const View& view) { return view.dtype != DType::none; }

template <class T>
T* data(const View& view) {
  return reinterpret_cast<T*>(view.data);
}

inline Index row_size(const View& view) { return view.size[1] * view.size[2]; }
inline Range all_rows(const View& view) { return {0, view.size[0]}; }
inline Range all_columns(const View& view) { return {0, row_size(view)}; }

// Returns the distance between columns, or -1 if the last two axes have no common stride.
inline Index column_stride(const View& view) {
  if (view.size[2] == 1) return view.size[1] == 1 ? 1 : view.stride[1];
  const bool joins = view.size[1] == 1 || view.stride[1] == view.size[2] * view.stride[2];
  return joins ? view.stride[2] : -1;
}

// Returns view[row], as a matrix of the last two axes.
inline View select_row(const View& view, Index row) {
  return {view.data + row * view.stride[0] * view.item_bytes,
          view.dtype,
          view.item_bytes,
          {view.size[1], view.size[2], 1},
          {view.stride[1], view.stride[2], 1}};
}

// Returns the transpose of a view that has two axes.
inline View transpose_of(const View& view) {
  return {view.data,
          view.dtype,
          view.item_bytes,
          {view.size[1], view.size[0], 1},
          {view.stride[1], view.stride[0], 1}};
}

// Returns a view of scratch memory.
template <class T>
View view_of(Block<T> block, Index rows, Index columns) {
  char* start = reinterpret_cast<char*>(block.data);
  return {start, kDType<T>, sizeof(T), {rows, columns, 1}, {block.ld, 1, 1}};
}

// Returns body(T{}), where T is the type to compute in: double for float64, and float for all
// narrower types. Reading and writing rely on this, so every floating view of a call must be
// listed.
template <class Body, class... Others>
auto with_compute_type(Body body, const View& first, const Others&... others) {
  const bool is_double = first.dtype == DType::f64;
  if ((... || (given(others) && (others.dtype == DType::f64) != is_double))) {
    throw_invalid("float64", "cannot be mixed with narrower types");
  }
  return is_double ? body(double{}) : body(float{});
}

}  // namespace
}  // namespace fastrec
