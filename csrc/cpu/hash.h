// Random numbers that are never stored: each is a hash of its position and a seed.
#pragma once

#include "simd.h"

namespace dnsd::DNSD_ISA {

// A 32-bit word for each lane of V.
template <class V>
using Words = Vector<std::uint32_t, 4 * kLanes<V>>;

class Hash {
 public:
  explicit Hash(std::int64_t seed)
      : low_(std::uint32_t(seed)), high_(std::uint32_t(std::uint64_t(seed) >> 32)) {}

  // The upper bits are the well mixed ones.
  template <class W>
  DNSD_INLINE W operator()(W positions) const {
    W hash = (positions ^ low_) * 0x9e3779b1u;
    hash = ((hash ^ (hash >> 16)) + high_) * 0x85ebca6bu;
    return (hash ^ (hash >> 13)) * 0xc2b2ae35u;
  }

 private:
  std::uint32_t low_, high_;
};

}  // namespace dnsd::DNSD_ISA
