// A borrowed tensor of up to three axes, and the checks that make it safe to index.
#pragma once

#include <cstdint>

namespace fastrec {

using Index = std::int64_t;

enum class DType { none, f16, bf16, f32, f64, i32, i64 };

// Missing axes have size 1, so [B] reads as [B, 1, 1]. Python's None has the dtype `none`.
// It has no member functions, because the linker would merge their copies across instruction sets.
struct View {
  char* data;
  DType dtype;
  int item_bytes;
  Index size[3];
  Index stride[3];  // in elements
};

struct Shape {
  Index rows, middle = 1, last = 1;
};

// Each of these throws std::invalid_argument, naming the argument, unless the view is as described.
void expect_floats(const char* name, const View& view, Shape shape);
void expect_contiguous(const char* name, const View& view, Shape shape, DType dtype);
void expect_ids(const char* name, const View& view, Shape shape);
// An output is contiguous and of any floating type. An optional one may be None.
void expect_output(const char* name, const View& view, Shape shape);
void expect_optional_output(const char* name, const View& view, Shape shape);
// Throws unless the kernel has the route that was asked for, and it can serve the arguments.
void expect_route(bool possible);

// Throws std::invalid_argument, which is Python's ValueError.
[[noreturn]] void throw_invalid(const char* name, const char* problem);
// Throws std::out_of_range, which is Python's IndexError, with three numbers put into `format`.
[[noreturn]] void throw_out_of_range(const char* format, long long a, long long b, long long c);
[[noreturn]] void throw_bad_id(long long field, long long size, long long id, long long row);

}  // namespace fastrec
