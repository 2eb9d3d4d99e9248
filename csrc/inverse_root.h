// S = (I + D)^(-1/2) for symmetric D [d, d], and its backward pass, over a lane type V.
//
// The backward pass divides by sums of the roots of eigenvalues, never by their differences, so
// ties are no special case.
#pragma once

#include "jacobi.h"

namespace dnsd::DNSD_ISA {

template <class V>
class InverseRoot : public Jacobi<V> {
  using T = Scalar<V>;

 public:
  template <class Allocate>
  DNSD_DEVICE InverseRoot(Index d, Allocate tile) : Jacobi<V>(d, tile) {}

  // Reads degree; returns S.
  DNSD_DEVICE const V* forward() {
    find_roots();
    return this->assemble([&](Index k, V value) { return value / root(k); });
  }

  // Also reads grad; returns D's gradient.
  DNSD_DEVICE const V* backward() {
    find_roots();
    return this->assemble_backward([&](Index s, Index k, V value) {
      return -value / (root(s) * root(k) * (root(s) + root(k)));
    });
  }

 private:
  DNSD_DEVICE V root(Index k) const { return this->diagonal(k); }

  DNSD_DEVICE void find_roots() {
    // Where I is below D's rounding, it grows, so that no eigenvalue is negative.
    V shift{};
    for (Index s = 0; s < this->d_; ++s)
      shift += this->diagonal(s) * T(sizeof(T) == 4 ? 0x1p-19 : 0x1p-48);
    this->diagonalise(shift > 1 ? shift : splat<V>(1), V{});
    for (Index k = 0; k < this->d_; ++k) this->diagonal(k) = sqrt(this->diagonal(k));
  }
};

}  // namespace dnsd::DNSD_ISA
