// The processor's flush-to-zero mode. Many processors take about a hundred times as long over an
// operation that reads or produces a subnormal number.
#pragma once

#include <cstdint>

namespace fastrec {
namespace {

// While this lives and is `enabled`, the calling thread treats subnormal numbers as zero. The
// arithmetic must read its operands from memory and write its results there, or the compiler may
// move it out of the scope.
class FlushSubnormals {
 public:
  explicit FlushSubnormals(bool enabled = true) : saved_(read_mode()) {
    if (enabled) write_mode(saved_ | kFlushBits);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { write_mode(saved_); }

 private:
#if defined(__x86_64__)
  using Mode = std::uint32_t;
  static constexpr Mode kFlushBits = 0x8040;  // FTZ and DAZ in MXCSR
  static Mode read_mode() { return __builtin_ia32_stmxcsr(); }
  static void write_mode(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Mode = std::uint64_t;
  static constexpr Mode kFlushBits = 1 << 24;  // FZ in FPCR
  static Mode read_mode() {
    Mode mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write_mode(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = int;
  static constexpr Mode kFlushBits = 0;
  static Mode read_mode() { return 0; }
  static void write_mode(Mode) {}
#endif

  const Mode saved_;
};

}  // namespace
}  // namespace fastrec
