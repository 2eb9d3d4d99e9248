// The map families, and the d x d work for a d that is known to the compiler. At these sizes the
// general loops spend longer on their counters than on arithmetic. Compiled once per instruction
// set.
#include "square_maths.h"

#include "costly_maps.h"

#define DNSD_UNROLLED _Pragma("GCC unroll 8") for

namespace dnsd::DNSD_ISA {
namespace {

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
        grad_raw[at(s, k)] = (clamp(p, Scalar<V>(shape.limit)) == p ? grad : V{}) * tiles.slope(p);
      }
  }

 private:
  // In the strict upper triangle, by rows.
  static constexpr int at(int s, int k) { return s * (2 * D - s - 1) / 2 + k - s - 1; }
};

// Householder<TriangleRows>, from the last reflection to the first. Reflection k is I - tau v v^T
// for v = (1, p) in the rows from k on, where the product so far is 1 beside a smaller block. It
// leaves each tau in work.
template <int D>
struct SmallHouseholder {
  template <class V>
  static __attribute__((noinline)) void build(const MapShape&, MapTiles<V> tiles) {
    squash(tiles, D * (D - 1) / 2);
    const V* p = tiles.raw;
    V q[D][D];
    q[D - 1][D - 1] = splat<V>(-1);
    DNSD_UNROLLED (int k = D - 2; k >= 0; --k) {
      V squares = splat<V>(1);
      DNSD_UNROLLED (int s = k + 1; s < D; ++s) squares += p[at(s, k)] * p[at(s, k)];
      const V tau = tiles.work[k] = 2 / squares;
      q[k][k] = 1 - tau;
      DNSD_UNROLLED (int c = k + 1; c < D; ++c) {
        V along{};
        DNSD_UNROLLED (int s = k + 1; s < D; ++s) along += p[at(s, k)] * q[s][c];
        q[k][c] = -tau * along, q[c][k] = -tau * p[at(c, k)];
        DNSD_UNROLLED (int s = k + 1; s < D; ++s) q[s][c] += p[at(s, k)] * q[k][c];
      }
    }
    DNSD_UNROLLED (int s = 0; s < D; ++s)
      DNSD_UNROLLED (int c = 0; c < D; ++c) tiles.map[s * D + c] = q[s][c];
  }

  // Undoes the reflections one by one.
  template <class V>
  static __attribute__((noinline)) void build_backward(const MapShape&, MapTiles<V> tiles, V* g,
                                                       V* grad_raw) {
    const V* p = tiles.raw;
    V q[D * D];
    for (int k = 0; k < D * D; ++k) q[k] = tiles.map[k];
    DNSD_UNROLLED (int k = 0; k < D - 1; ++k) {
      const V tau = tiles.work[k];
      V by_p[D], by_log_tau = -tau * g[k * D + k];
      DNSD_UNROLLED (int s = k + 1; s < D; ++s) {
        by_p[s] = -tau * g[s * D + k];
        by_log_tau += by_p[s] * p[at(s, k)];
      }
#pragma GCC unroll 1
      for (int c = k + 1; c < D; ++c) {
        const V top = q[k * D + c];
        V by_top = g[k * D + c];
        DNSD_UNROLLED (int s = k + 1; s < D; ++s) by_top += p[at(s, k)] * g[s * D + c];
        by_log_tau += by_top * top;
        const V by_along = -tau * by_top;
        DNSD_UNROLLED (int s = k + 1; s < D; ++s) {
          q[s * D + c] -= p[at(s, k)] * top;
          by_p[s] += g[s * D + c] * top + by_along * q[s * D + c];
          g[s * D + c] += by_along * p[at(s, k)];
        }
      }
      DNSD_UNROLLED (int s = k + 1; s < D; ++s)
        grad_raw[at(s, k)] = (by_p[s] - by_log_tau * tau * p[at(s, k)]) * tiles.slope(p[at(s, k)]);
    }
  }

 private:
  // In the strict lower triangle, by rows.
  static constexpr int at(int s, int k) { return s * (s - 1) / 2 + k; }
};

}  // namespace

template <class V>
SquareMaths<V>::SquareMaths(const MapShape& shape)
    : is_diagonal(shape.family == Family::diagonal),
      size(is_diagonal ? shape.d : shape.d * shape.d),
      in_place(is_diagonal || shape.family == Family::full),
      d_(shape.d) {
  with_any_family(is_diagonal ? Family::full : shape.family,
                  [&](auto family) { use<decltype(family)>(); });
  if constexpr (kSingle<V>)
    if (!is_diagonal) specialise<8>(shape.family);
}

template <class V>
template <class Family>
void SquareMaths<V>::use() {
  build = Family::template build<V>, build_backward = Family::template build_backward<V>;
}

template <class V>
template <int D>
void SquareMaths<V>::specialise(Family family) {
  if constexpr (D >= 2) {
    if (d_ != D) return specialise<D - 1>(family);
    products_[0] = small_product<D, false, false, V>;
    products_[1] = small_product<D, true, false, V>;
    products_[2] = small_product<D, false, true, V>;
    if (family == Family::cayley) use<SmallCayley<D>>();
    if (family == Family::householder) use<SmallHouseholder<D>>();
  }
}

template class SquareMaths<Vector<float>>;
template class SquareMaths<Vector<double>>;

}  // namespace dnsd::DNSD_ISA
