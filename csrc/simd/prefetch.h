// Software prefetching. An address that is prefetched need not be valid.
#pragma once

#include "simd/vector.h"

namespace fastrec {
namespace {

FASTREC_INLINE inline void prefetch(const void* address) { __builtin_prefetch(address); }
FASTREC_INLINE inline void prefetch_to_l2(const void* address) {
  __builtin_prefetch(address, 0, 2);
}

FASTREC_INLINE inline void prefetch_bytes(const void* from, Index bytes) {
  const char* start = static_cast<const char*>(from);
  prefetch(start);
  for (Index at = bytes - 1; at > 0; at -= kLineBytes) prefetch(start + at);
}

// Prefetches consecutive memory, `bytes` at each step. A loop that reads one block out of order
// uses it to fetch the next block in order, as fast as it consumes its own.
template <int bytes>
class StreamPrefetcher {
 public:
  FASTREC_INLINE explicit StreamPrefetcher(const void* start)
      : next_(reinterpret_cast<std::uintptr_t>(start)) {}

  FASTREC_INLINE void step() {
    unroll<ceil_div(bytes, kLineBytes)>([&](auto line) FASTREC_INLINE {
      prefetch(reinterpret_cast<const void*>(next_ + line * kLineBytes));
    });
    next_ += bytes;
  }

 private:
  std::uintptr_t next_;
};

}  // namespace
}  // namespace fastrec
