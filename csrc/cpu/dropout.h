// A dropout mask that is never stored: each entry's fate is a hash of its position and a seed.
#pragma once

#include "hash.h"

namespace dnsd::DNSD_ISA {

template <class V>
class DropoutMask {
  using T = Scalar<V>;

 public:
  // The lanes of a vector hold entries that lie `step` apart. Positions count modulo 2^32.
  DropoutMask(double chance, std::int64_t seed, Index step)
      : hash_(seed),
        least_(chance < 1 ? std::uint32_t(chance * 0x1p32) : 0),
        scale_(chance < 1 ? T(1 / (1 - chance)) : 0) {
    for (int lane = 0; lane < kLanes<V>; ++lane) offsets_[lane] = std::uint32_t(lane * step);
  }

  // 0 or 1 / (1 - chance), for the entries from that position on.
  DNSD_INLINE V factors(Index position) const {
    const Words<V> hash = hash_(offsets_ + std::uint32_t(position));
    using Mask = decltype(V{} < V{});
    return __builtin_convertvector(hash >= least_, Mask) ? splat<V>(scale_) : V{};
  }

 private:
  Hash hash_;
  std::uint32_t least_;
  T scale_;
  Words<V> offsets_;
};

}  // namespace dnsd::DNSD_ISA
