#include "runtime/view.h"

#include <cstdio>
#include <stdexcept>
#include <string>

#include "runtime/memory.h"

namespace fastrec {
namespace {

std::string describe(Index rows, Index middle, Index last) {
  return std::string("[") + std::to_string(rows) + ", " + std::to_string(middle) + ", " +
         std::to_string(last) + "]";
}

void expect_shape(const char* name, const View& view, Shape shape) {
  const auto& [rows, middle, last] = view.size;
  if (rows == shape.rows && middle == shape.middle && last == shape.last) return;
  const std::string problem = "has shape " + describe(rows, middle, last) + "; expected " +
                              describe(shape.rows, shape.middle, shape.last);
  throw_invalid(name, problem.c_str());
}

}  // namespace

void throw_invalid(const char* name, const char* problem) {
  throw std::invalid_argument(std::string(name) + " " + problem);
}

void throw_out_of_range(const char* format, long long a, long long b, long long c) {
  char message[200];
  std::snprintf(message, sizeof message, format, a, b, c);
  throw std::out_of_range(message);
}

void throw_bad_id(long long field, long long size, long long id, long long row) {
  char message[200];
  std::snprintf(message, sizeof message, "field %lld has %lld ids, got %lld in row %lld", field,
                size, id, row);
  throw std::out_of_range(message);
}

void expect_ids(const char* name, const View& view, Shape shape) {
  if (view.dtype != DType::i32 && view.dtype != DType::i64)
    throw_invalid(name, "must hold integers");
  expect_shape(name, view, shape);
}

void expect_floats(const char* name, const View& view, Shape shape) {
  if (view.dtype < DType::f16 || view.dtype > DType::f64) throw_invalid(name, "must hold floats");
  expect_shape(name, view, shape);
}

void expect_contiguous(const char* name, const View& view, Shape shape, DType dtype) {
  if (view.dtype != dtype) throw_invalid(name, "has the wrong dtype");
  expect_shape(name, view, shape);
  if (shape.rows == 0 || shape.middle == 0 || shape.last == 0) return;
  Index step = 1;
  for (int axis = 2; axis >= 0; --axis) {
    if (view.size[axis] > 1 && view.stride[axis] != step) {
      throw_invalid(name, "must be contiguous");
    }
    step *= view.size[axis];
  }
}

void expect_output(const char* name, const View& view, Shape shape) {
  expect_floats(name, view, shape);
  expect_contiguous(name, view, shape, view.dtype);
  prefer_huge_pages(view.data, shape.rows * shape.middle * shape.last * view.item_bytes);
}

void expect_optional_output(const char* name, const View& view, Shape shape) {
  if (view.dtype != DType::none) expect_output(name, view, shape);
}

void expect_route(bool possible) {
  if (!possible) throw_invalid("route", "is not one that this kernel has for these arguments");
}

}  // namespace fastrec
