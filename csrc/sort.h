// A radix sort for the few thousand entries that a batch has in one field.
#pragma once

#include "simd.h"

namespace fastrec {
namespace {

using Item = std::uint64_t;

inline int bits_for(Item largest) { return largest ? 64 - __builtin_clzll(largest) : 0; }

// Where loads may not pass stores, as in many virtual machines, a store to an address that was just
// loaded holds up all that follows. Loading several items first shares out that wait.
constexpr int kBatchItems = 6;

template <int count, class Body>
FASTREC_INLINE inline void each(const Item (&)[count], Body body) {
  unroll<count>(body);
}

// Calls body(some) with copies of all the items in turn, kBatchItems at a time and then one.
template <class Body>
FASTREC_INLINE inline void for_batches(const Item* items, Index count, Body body) {
  Index first = 0;
  for (; first + kBatchItems <= count; first += kBatchItems) {
    Item some[kBatchItems];
    each(some, [&](auto i) FASTREC_INLINE { some[i] = items[first + i]; });
    body(some);
  }
  for (; first < count; ++first) {
    const Item one[1] = {items[first]};
    body(one);
  }
}

// Sorts stably by the `bits` bits from `shift` up, and returns whichever array has the result.
inline Item* radix_sort(Item* items, Item* spare, Index count, int shift, int bits) {
  constexpr int kMostBits = 11;  // 2,048 counters and their open lines stay in the first cache
  constexpr Index kFewItems = 24;
  if (count <= kFewItems) {
    for (Index i = 1; i < count; ++i) {
      const Item item = items[i];
      Index at = i;
      for (; at > 0 && items[at - 1] > item; --at) items[at] = items[at - 1];
      items[at] = item;
    }
    return items;
  }
  for (Index passes = ceil_div(bits, min(kMostBits, bits_for(count))); passes > 0; --passes) {
    const Index digit_bits = ceil_div(bits, passes), mask = (Index{1} << digit_bits) - 1;
    Index places[1 << kMostBits];
    clear(places, mask + 1);
    for_batches(items, count, [&](const auto& some) FASTREC_INLINE {
      each(some, [&](auto i) FASTREC_INLINE { ++places[some[i] >> shift & mask]; });
    });
    for (Index digit = 0, total = 0; digit <= mask; ++digit) {
      const Index own = places[digit];
      places[digit] = total, total += own;
    }
    for_batches(items, count, [&](const auto& some) FASTREC_INLINE {
      Index to[kBatchItems];
      each(some, [&](auto i) FASTREC_INLINE { to[i] = places[some[i] >> shift & mask]++; });
      each(some, [&](auto i) FASTREC_INLINE { spare[to[i]] = some[i]; });
    });
    Item* const sorted = spare;
    spare = items, items = sorted, shift += digit_bits, bits -= digit_bits;
  }
  return items;
}

}  // namespace
}  // namespace fastrec
