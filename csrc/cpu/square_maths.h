// A family's two functions and the square products, each in the fastest form that there is for the
// shape.
#pragma once

#include "blocks.h"
#include "elementary.h"
#include "tile.h"
// After the lane functions, which it uses.
#include "maps.h"

namespace dnsd::DNSD_ISA {

template <class V>
class SquareMaths {
 public:
  explicit SquareMaths(const MapShape& shape);

  void (*build)(const MapShape&, MapTiles<V>) = nullptr;
  void (*build_backward)(const MapShape&, MapTiles<V>, V*, V*) = nullptr;

  // A diagonal map is kept as its diagonal, and any other as [d, d].
  const bool is_diagonal;
  const Index size;
  const bool in_place;  // a map is the tile of its raw values, and so are their gradients

  Blocks<V> with_states(Index f) const { return {d_, f, size, !is_diagonal}; }

  // c = a b, a^T b and a b^T.
  void times(V* c, const V* a, const V* b) const { run(0, c, row_major(a, d_), row_major(b, d_)); }
  void turned_times(V* c, const V* a, const V* b) const {
    run(1, c, transposed(a, d_), row_major(b, d_));
  }
  void times_turned(V* c, const V* a, const V* b) const {
    run(2, c, row_major(a, d_), transposed(b, d_));
  }

  // c = a, or its transpose.
  void assign(V* c, const V* a, bool turned) const {
    const Index d = d_;
    if (!turned || is_diagonal) return copy(c, a, size);
    for (Index s = 0; s < d; ++s)
      for (Index k = 0; k < d; ++k) c[s * d + k] = a[k * d + s];
  }

 private:
  template <class Family>
  void use();
  template <int D>
  void specialise(Family family);

  DNSD_INLINE void run(int form, V* c, Matrix<V> a, Matrix<V> b) const {
    if (products_[form]) products_[form](c, a.data, b.data);
    else if (!is_diagonal) product(c, a, b, d_, d_, d_);
    else
      for (Index s = 0; s < d_; ++s) c[s] = a.data[s] * b.data[s];
  }

  const Index d_;
  void (*products_[3])(V*, const V*, const V*) = {};
};

}  // namespace dnsd::DNSD_ISA
