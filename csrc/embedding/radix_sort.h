// A least-significant-digit radix sort, for the few thousand entries that a batch has in one field.
#pragma once

#include "simd/copy.h"

namespace fastrec {
namespace {

using SortKey = std::uint64_t;

inline int bit_width(SortKey value) { return value ? 64 - __builtin_clzll(value) : 0; }

// Keys are loaded this many at a time. Where loads may not bypass earlier stores, as in many
// virtual machines, a store whose address depends on a load stalls all later loads. A chunk stalls
// only once.
constexpr int kChunkKeys = 6;

// Calls body(i) with each index of a chunk, as a constant.
template <int count, class Body>
FASTREC_INLINE inline void for_each_key(const SortKey (&)[count], Body body) {
  unroll<count>(body);
}

// Calls body(chunk) with arrays that hold all the keys in turn: kChunkKeys at a time, and then one.
template <class Body>
FASTREC_INLINE inline void for_chunks(const SortKey* keys, Index count, Body body) {
  Index first = 0;
  for (; first + kChunkKeys <= count; first += kChunkKeys) {
    SortKey chunk[kChunkKeys];
    for_each_key(chunk, [&](auto i) FASTREC_INLINE { chunk[i] = keys[first + i]; });
    body(chunk);
  }
  for (; first < count; ++first) {
    const SortKey single[1] = {keys[first]};
    body(single);
  }
}

inline void insertion_sort(SortKey* keys, Index count) {
  for (Index i = 1; i < count; ++i) {
    const SortKey key = keys[i];
    Index at = i;
    for (; at > 0 && keys[at - 1] > key; --at) keys[at] = keys[at - 1];
    keys[at] = key;
  }
}

// Sorts by the `bits` bits from `shift` up. The keys must be in order by their lower bits already.
// Returns whichever of the two arrays holds the result.
inline SortKey* radix_sort(SortKey* keys, SortKey* scratch, Index count, int shift, int bits) {
  constexpr int kMaxDigitBits = 11;  // 2,048 counters, and the lines being filled, stay in L1
  constexpr Index kFewKeys = 24;     // too few to pay for clearing and summing the counters
  if (count <= kFewKeys) {
    insertion_sort(keys, count);
    return keys;
  }
  for (Index passes = ceil_div(bits, min(kMaxDigitBits, bit_width(count))); passes > 0; --passes) {
    const Index digit_bits = ceil_div(bits, passes), mask = (Index{1} << digit_bits) - 1;
    Index offsets[1 << kMaxDigitBits];  // first a histogram, and then its exclusive prefix sum
    fill_zero(offsets, mask + 1);
    for_chunks(keys, count, [&](const auto& chunk) FASTREC_INLINE {
      for_each_key(chunk, [&](auto i) FASTREC_INLINE { ++offsets[chunk[i] >> shift & mask]; });
    });
    for (Index digit = 0, total = 0; digit <= mask; ++digit) {
      const Index digit_count = offsets[digit];
      offsets[digit] = total;
      total += digit_count;
    }
    for_chunks(keys, count, [&](const auto& chunk) FASTREC_INLINE {
      Index to[kChunkKeys];
      for_each_key(chunk,
                   [&](auto i) FASTREC_INLINE { to[i] = offsets[chunk[i] >> shift & mask]++; });
      for_each_key(chunk, [&](auto i) FASTREC_INLINE { scratch[to[i]] = chunk[i]; });
    });
    SortKey* const sorted = scratch;
    scratch = keys;
    keys = sorted;
    shift += digit_bits;
    bits -= digit_bits;
  }
  return keys;
}

}  // namespace
}  // namespace fastrec
