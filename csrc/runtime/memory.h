// Aligned memory, huge pages, and the bump allocator behind core/workspace.h.
#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define FASTREC_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define FASTREC_ASAN
#endif
#endif

namespace fastrec {

constexpr int kLineBytes = 64;  // of a cache line

// The poisoned gap after each piece of a shared allocation. Without it, AddressSanitizer would not
// see an overrun from one piece into the next. It is as long as the widest row of a GEMM tile.
#ifdef FASTREC_ASAN
constexpr int kRedZoneBytes = 256;
#else
constexpr int kRedZoneBytes = 0;
#endif

// Returns uninitialised memory that starts on a cache line.
void* allocate(std::size_t bytes);
void release(void* memory) noexcept;

// Asks for huge pages under memory that is about to be written whole. On fresh memory, faults on
// small pages cost more than most kernels do.
void prefer_huge_pages(void* memory, std::size_t bytes);

// Makes AddressSanitizer report any access to this memory. In other builds it does nothing.
void poison(void* memory, std::size_t bytes);

// A bump allocator over a list of chunks, which grows on demand. Under AddressSanitizer, every byte
// that has not been handed out is poisoned. No member is inline, for the reason given at `View`.
class Arena {
 public:
  Arena();
  Arena(const Arena&) = delete;
  ~Arena();

  // Returns uninitialised memory that starts on a cache line.
  void* take(std::size_t bytes);
  // Takes back all pieces, and keeps the chunks for the next ones.
  void reset();

 private:
  struct Chunk;
  // The first chunk lies in the arena itself, so a small call allocates nothing. Arenas live on
  // the stack and may nest, so a thread that calls a kernel needs a stack of some 100 KB.
  alignas(kLineBytes) char first_storage_[16 << 10];
  Chunk* first_;
};

}  // namespace fastrec
