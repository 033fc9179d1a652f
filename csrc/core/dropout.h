// Dropout by a hash of the seed, the row and the unit, as in fastrec/ops/relu_dropout/reference.py.
// No mask is stored, and the result does not depend on the order of work.
#pragma once

#include "core/view.h"

namespace fastrec {
namespace {

// One 32-bit key for each lane of a vector of T.
template <class T>
using Keys = Vec<std::uint32_t, kLanes<T>>;

// MurmurHash3's finalizer.
template <class W>
FASTREC_INLINE inline W mix(W bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

// Returns the keys of the units from `first` on. A value's key is its row's XOR its unit's.
template <class T>
FASTREC_INLINE inline Keys<T> unit_keys(Index first) {
  constexpr std::uint32_t kGoldenRatio = 0x9e3779b9;
  const auto lanes = (Keys<T>)lane_indices<float, kLanes<T>>();
  return lanes * kGoldenRatio + std::uint32_t(first) * kGoldenRatio;
}

class Dropout {
 public:
  // Nothing is dropped if `seed` is None.
  explicit Dropout(const View& seed = kNone, Index threshold = 0, double scale = 1)
      : active(given(seed)), threshold_(threshold), scale_(scale) {
    if (!active) return;
    expect_contiguous("seed", seed, {1}, DType::i64);
    seed_ = *data<Index>(seed);
  }

  bool active;

  // Takes the low 32 bits of a row's index, or a vector of them.
  template <class W>
  FASTREC_INLINE W row_key(W row) const {
    return mix(mix(row + std::uint32_t(seed_)) ^ std::uint32_t(seed_ >> 32));
  }

  // Returns what the values with these keys are multiplied by: the scale, or zero.
  template <class T>
  FASTREC_INLINE Vec<T> factors(Keys<T> keys) const {
    const auto kept = (Vec<std::int32_t, kLanes<T>>)(mix(keys) >> 1) >= threshold_;
    return __builtin_convertvector(kept, Vec<Int<T>>) ? broadcast(T(scale_)) : Vec<T>{};
  }

 private:
  std::uint64_t seed_ = 0;
  std::int32_t threshold_;
  double scale_;
};

}  // namespace
}  // namespace fastrec
