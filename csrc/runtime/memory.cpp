#include "runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <new>

#ifdef FASTREC_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace fastrec {
namespace {

constexpr std::align_val_t kAlignment{kLineBytes};

// A new chunk doubles an arena, within these limits, unless the piece that it is for needs more.
constexpr std::size_t kMinGrowthBytes = 32 << 10, kMaxGrowthBytes = 2 << 20;

void unpoison([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef FASTREC_ASAN
  __asan_unpoison_memory_region(memory, bytes);
#endif
}

}  // namespace

void poison([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef FASTREC_ASAN
  __asan_poison_memory_region(memory, bytes);
#endif
}

void* allocate(std::size_t bytes) {
  void* memory = ::operator new(bytes, kAlignment);
  prefer_huge_pages(memory, bytes);
  return memory;
}

void release(void* memory) noexcept { ::operator delete(memory, kAlignment); }

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const auto start = reinterpret_cast<std::uintptr_t>(memory);
  const auto begin = (start + kHugePage - 1) & ~(kHugePage - 1);
  const auto end = (start + bytes) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // only a hint
#endif
}

// The header of a chunk. Its `capacity` bytes follow on the next cache line.
struct alignas(kLineBytes) Arena::Chunk {
  Chunk* next;
  std::size_t capacity, used;
  char* data() { return reinterpret_cast<char*>(this + 1); }
};

Arena::Arena()
    : first_(new (first_storage_) Chunk{nullptr, sizeof first_storage_ - sizeof(Chunk), 0}) {
  poison(first_->data(), first_->capacity);
}

Arena::~Arena() {
  unpoison(first_->data(), first_->capacity);
  while (Chunk* chunk = first_->next) {
    first_->next = chunk->next;
    release(chunk);
  }
}

void* Arena::take(std::size_t bytes) {
  if (bytes > PTRDIFF_MAX) throw std::bad_alloc();  // the sums below would wrap round
  const std::size_t needed = (bytes + kLineBytes - 1) / kLineBytes * kLineBytes + kRedZoneBytes;
  std::size_t total = 0;
  Chunk** link = &first_;
  for (; *link && (*link)->capacity - (*link)->used < needed; link = &(*link)->next) {
    total += (*link)->capacity;
  }
  if (!*link) {
    const auto capacity = std::max(needed, std::clamp(total, kMinGrowthBytes, kMaxGrowthBytes));
    *link = new (allocate(sizeof(Chunk) + capacity)) Chunk{nullptr, capacity, 0};
    poison((*link)->data(), capacity);
  }
  Chunk& chunk = **link;
  char* piece = chunk.data() + chunk.used;
  chunk.used += needed;
  unpoison(piece, bytes);
  return piece;
}

void Arena::reset() {
  for (Chunk* chunk = first_; chunk; chunk = chunk->next) {
    poison(chunk->data(), chunk->used);
    chunk->used = 0;
  }
}

}  // namespace fastrec
