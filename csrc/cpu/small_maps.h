// The d x d work of the edge kernel for a d that is known to the compiler. At these sizes the
// general loops spend longer on their counters than on arithmetic.
#pragma once

#include "elementary.h"
// After the lane functions, which it uses.
#include "costly_maps.h"

#define DNSD_UNROLLED _Pragma("GCC unroll 8") for

namespace dnsd::DNSD_ISA {

// c = a b, where either may be read as its transpose.
template <int D, bool TurnA, bool TurnB, class V>
__attribute__((noinline)) void small_product(V* __restrict c, const V* a, const V* b) {
  constexpr int rows = kRegisters == 32 && D % 2 == 0 ? 2 : 1;
#pragma GCC unroll 1
  for (int first = 0; first < D; first += rows) {
    V sum[rows][D];
    DNSD_UNROLLED (int t = 0; t < D; ++t)
      DNSD_UNROLLED (int r = 0; r < rows; ++r)
        DNSD_UNROLLED (int j = 0; j < D; ++j) {
          const int i = first + r;
          const V term = a[TurnA ? t * D + i : i * D + t] * b[TurnB ? j * D + t : t * D + j];
          sum[r][j] = t ? sum[r][j] + term : term;
        }
    DNSD_UNROLLED (int r = 0; r < rows; ++r)
      DNSD_UNROLLED (int j = 0; j < D; ++j) c[(first + r) * D + j] = sum[r][j];
    if (D > 4) asm volatile("" ::: "memory");  // or all of b is hoisted, and spills
  }
}

// Cayley<TriangleSkew>, inverted in place and in registers. It leaves 2 (I - K)^-1 in work.
template <int D>
struct SmallCayley {
  template <class V>
  static __attribute__((noinline)) void build(const MapShape& shape, MapTiles<V> tiles) {
    squash(tiles, D * (D - 1) / 2);
    V m[D][D];  // (I - K) / 2, whose pivots are at least 1/2
    DNSD_UNROLLED (int s = 0; s < D; ++s) {
      m[s][s] = splat<V>(0.5);
      DNSD_UNROLLED (int k = s + 1; k < D; ++k)
        m[s][k] = -(m[k][s] = clamp(tiles.raw[at(s, k)], Scalar<V>(shape.limit)) / 4);
    }
    DNSD_UNROLLED (int k = 0; k < D; ++k) {
      const V scale = 1 / m[k][k];
      DNSD_UNROLLED (int c = 0; c < D; ++c) m[k][c] = c == k ? scale : m[k][c] * scale;
      DNSD_UNROLLED (int s = 0; s < D; ++s) {
        if (s == k) continue;
        const V factor = m[s][k];
        DNSD_UNROLLED (int c = 0; c < D; ++c)
          m[s][c] = c == k ? -factor * scale : m[s][c] - factor * m[k][c];
      }
    }
    DNSD_UNROLLED (int s = 0; s < D; ++s)
      DNSD_UNROLLED (int k = 0; k < D; ++k) {
        tiles.work[s * D + k] = m[s][k];
        tiles.map[s * D + k] = s == k ? m[s][k] - 1 : m[s][k];
      }
  }

  template <class V>
  static __attribute__((noinline)) void build_backward(const MapShape& shape, MapTiles<V> tiles,
                                                       V* grad_map, V* grad_raw) {
    V *inverse = tiles.work, *half_way = inverse + D * D;
    small_product<D, true, false>(half_way, inverse, grad_map);
    small_product<D, false, true>(grad_map, half_way, inverse);
    DNSD_UNROLLED (int s = 0; s < D; ++s)
      DNSD_UNROLLED (int k = s + 1; k < D; ++k) {
        const V p = tiles.raw[at(s, k)], grad = (grad_map[s * D + k] - grad_map[k * D + s]) / 4;
        grad_raw[at(s, k)] = (clamp(p, Scalar<V>(shape.limit)) == p ? grad : V{}) * tanh_slope(p);
      }
  }

 private:
  // In the strict upper triangle, by rows.
  static constexpr int at(int s, int k) { return s * (2 * D - s - 1) / 2 + k - s - 1; }
};

// A family's two functions and the square products, each in the fastest form that there is for the
// shape.
template <class V>
class SquareMaths {
 public:
  explicit SquareMaths(const MapShape& shape) : d_(shape.d) {
    with_any_family(shape.family, [&](auto family) { use<decltype(family)>(); });
    if constexpr (kSingle<V>) specialise<8>(shape.family);
  }

  void (*build)(const MapShape&, MapTiles<V>) = nullptr;
  void (*build_backward)(const MapShape&, MapTiles<V>, V*, V*) = nullptr;

  // c = a b, a^T b and a b^T.
  void times(V* c, const V* a, const V* b) const { run(0, c, row_major(a, d_), row_major(b, d_)); }
  void turned_times(V* c, const V* a, const V* b) const {
    run(1, c, transposed(a, d_), row_major(b, d_));
  }
  void times_turned(V* c, const V* a, const V* b) const {
    run(2, c, row_major(a, d_), transposed(b, d_));
  }

 private:
  template <class Family>
  void use() {
    build = Family::template build<V>, build_backward = Family::template build_backward<V>;
  }

  template <int D>
  void specialise(Family family) {
    if constexpr (D >= 2) {
      if (d_ != D) return specialise<D - 1>(family);
      products_[0] = small_product<D, false, false, V>;
      products_[1] = small_product<D, true, false, V>;
      products_[2] = small_product<D, false, true, V>;
      if (family == Family::cayley) use<SmallCayley<D>>();
    }
  }

  DNSD_INLINE void run(int form, V* c, Matrix<V> a, Matrix<V> b) const {
    if (products_[form]) products_[form](c, a.data, b.data);
    else product(c, a, b, d_, d_, d_);
  }

  const Index d_;
  void (*products_[3])(V*, const V*, const V*) = {};
};

}  // namespace dnsd::DNSD_ISA
