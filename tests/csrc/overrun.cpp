// Writes one value at the end of a piece of scratch memory, for check_red_zones.sh.
//
// Usage: overrun CASE last|past. With `last` the write is in bounds, and with `past` it is one
// value beyond. Every piece has another behind it in the same allocation, so only poisoning can
// show that.
#include <cstdio>
#include <string_view>

#include "core/reduce.h"

namespace fastrec {
namespace {

constexpr Index kLine = kLineBytes / sizeof(float);

// `step` is 0 for the last value before `end`, and 1 for the first value past it.
void write_at(volatile float* end, int step) { end[step - 1] = 1; }

// Takes a piece, and then a neighbour. Returns the end of the first.
float* end_of_piece(Workspace& workspace, Index count) {
  float* piece = workspace.array<float>(count);
  workspace.array<float>(kLine);
  return piece + count;
}

bool run(std::string_view name, int step) {
  Workspace workspace;
  if (name == "whole_lines") {  // no padding for alignment follows this piece
    write_at(end_of_piece(workspace, 2 * kLine), step);
  } else if (name == "odd_size") {
    write_at(end_of_piece(workspace, 3), step);
  } else if (name == "on_heap") {  // the first piece fills the chunk that lies in the workspace
    end_of_piece(workspace, 224 * kLine);
    write_at(end_of_piece(workspace, 64 * kLine), step);
  } else if (name == "after_reset") {  // the memory past the piece was valid for an earlier task
    end_of_piece(workspace, 8 * kLine);
    workspace.reset();
    write_at(end_of_piece(workspace, kLine), step);
  } else if (name == "partials") {
    const Partials<float> partials(2, kLine);
    write_at(partials[0] + kLine, step);
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace fastrec

int main(int argc, char** argv) {
  if (argc == 3 && fastrec::run(argv[1], std::string_view(argv[2]) == "past")) return 0;
  std::fputs("usage: overrun CASE last|past\n", stderr);
  return 2;
}
