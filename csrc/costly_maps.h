// The map families that take loops of their own, in the form of maps.h.
#pragma once

#include "maps.h"

namespace dnsd::DNSD_ISA {

// A power of two that keeps the squares of numbers of that size from overflowing. It is 1 for all
// but huge ones.
template <class V>
DNSD_INLINE V scale_for_squares(V size) {
  constexpr bool is_float = sizeof(Scalar<V>) == 4;
  constexpr Scalar<V> huge = is_float ? 0x1p40 : 0x1p400, scale = is_float ? 0x1p-80 : 0x1p-700;
  return size > huge ? splat<V>(scale) : splat<V>(1);
}

// Q of raw + 1e-6 I = Q R, by reflections with the signs of LAPACK's geqrf. That leaves a column
// alone where it is zero below the diagonal, and so always the last.
struct Qr {
  // Leaves R in raw's upper triangle.
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    const Index d = shape.d;
    V *r = tiles.raw, *q = tiles.map, *strengths = tiles.work;
    for (Index k = 0; k < d * d; ++k) q[k] = V{};
    for (Index k = 0; k < d * d; k += d + 1) r[k] += Scalar<V>(1e-6), q[k] += 1;
    // Reflection k is I - strength v v^T, where v is 1 at k and below it is kept under R.
    const auto reflect = [&](V* m, Index k, Index first_column) {
      for (Index c = first_column; c < d; ++c) {
        V along = m[k * d + c];
        for (Index s = k + 1; s < d; ++s) along += r[s * d + k] * m[s * d + c];
        m[k * d + c] -= along *= strengths[k];
        for (Index s = k + 1; s < d; ++s) m[s * d + c] -= along * r[s * d + k];
      }
    };
    for (Index k = 0; k + 1 < d; ++k) {
      const V top = r[k * d + k];
      V below{};
      for (Index s = k + 1; s < d; ++s) below += magnitude(r[s * d + k]);
      const V scale = scale_for_squares(below + magnitude(top));
      V squares = (scale * top) * (scale * top);
      for (Index s = k + 1; s < d; ++s) squares += (scale * r[s * d + k]) * (scale * r[s * d + k]);
      const V norm = sqrt(squares) / scale, pivot = top < 0 ? norm : -norm;
      const V inverse = below == 0 ? V{} : 1 / (top - pivot);
      strengths[k] = below == 0 ? V{} : (pivot - top) / pivot;
      r[k * d + k] = below == 0 ? top : pivot;
      for (Index s = k + 1; s < d; ++s) r[s * d + k] *= inverse;
      reflect(r, k, k + 1);
    }
    for (Index k = d - 2; k >= 0; --k) reflect(q, k, k);
  }

  // Q L R^-T, where L is the strict lower triangle of Q^T G - G^T Q.
  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* grad_map,
                                         V* grad_raw) {
    const Index d = shape.d;
    V *r = tiles.raw, *lower = tiles.work;
    product(lower, transposed(tiles.map, d), row_major(grad_map, d), d, d, d);
    for (Index s = 0; s < d; ++s) {
      for (Index k = 0; k < s; ++k) lower[s * d + k] -= lower[k * d + s], lower[k * d + s] = V{};
      lower[s * d + s] = V{};
    }
    for (Index k = d - 2; k >= 0; --k) {
      const V inverse = 1 / r[k * d + k];
      for (Index s = k + 1; s < d; ++s) {
        V rest = lower[s * d + k];
        for (Index c = k + 1; c < s; ++c) rest -= lower[s * d + c] * r[k * d + c];
        lower[s * d + k] = rest * inverse;
      }
    }
    product(grad_raw, row_major(tiles.map, d), row_major(lower, d), d, d, d);
  }
};

// e^K for K = raw - raw^T: Taylor's series of K / 2^n, squared n times. Each lane has its own n.
struct MatrixExp {
  // Leaves K / 2^n in raw.
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    const Index d = shape.d, size = d * d;
    V *k = tiles.raw, *e = tiles.map, *next = tiles.work;
    skew_part(k, k, d, 1);
    // Eigenvalues come in pairs, so this bounds their squares.
    V squared = dot(k, k, size) / 2, scale = splat<V>(1);
    for (;;) {
      const auto large = (squared > Scalar<V>(0.25)) & (squared - squared == 0);
      if (!any(large)) break;
      squared = large ? squared / 4 : squared, scale = large ? scale / 2 : scale;
    }
    for (Index at = 0; at < size; ++at) k[at] *= scale;
    tiles.work[4 * size] = scale;

    series_step(e, k, d, kTerms<V>);
    for (int term = kTerms<V> - 1; term >= 1; --term) {
      product(next, row_major(k, d), row_major(e, d), d, d, d);
      series_step(e, next, d, term);
    }
    for (; any(scale < 1); scale *= 2) {
      product(next, row_major(e, d), row_major(e, d), d, d, d);
      for (Index at = 0; at < size; ++at) e[at] = scale < 1 ? next[at] : e[at];
    }
  }

  // K's gradient is the derivative of the exponential at K^T along G. The same steps carry it.
  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* g,
                                         V* grad_raw) {
    const Index d = shape.d, size = d * d;
    V *e = tiles.work, *slope = e + size, *next = slope + size, *next_slope = next + size;
    V scale = tiles.work[4 * size];
    const auto k = transposed(tiles.raw, d);
    for (Index at = 0; at < size; ++at) g[at] *= scale, slope[at] = g[at] / Scalar<V>(kTerms<V>);
    series_step(e, tiles.raw, d, -kTerms<V>);
    for (int term = kTerms<V> - 1; term >= 1; --term) {
      product(next_slope, row_major(g, d), row_major(e, d), d, d, d);
      product<true>(next_slope, k, row_major(slope, d), d, d, d);
      product(next, k, row_major(e, d), d, d, d);
      series_step(e, next, d, term);
      for (Index at = 0; at < size; ++at) slope[at] = next_slope[at] * (Scalar<V>(1) / term);
    }
    for (; any(scale < 1); scale *= 2) {
      product(next_slope, row_major(slope, d), row_major(e, d), d, d, d);
      product<true>(next_slope, row_major(e, d), row_major(slope, d), d, d, d);
      product(next, row_major(e, d), row_major(e, d), d, d, d);
      for (Index at = 0; at < size; ++at) {
        e[at] = scale < 1 ? next[at] : e[at];
        slope[at] = scale < 1 ? next_slope[at] : slope[at];
      }
    }
    skew_part(grad_raw, slope, d, 1);
  }

 private:
  // With a norm of at most 1/2, the next term is below rounding.
  template <class V>
  static constexpr int kTerms = sizeof(Scalar<V>) == 4 ? 8 : 14;

  // e = I + from / term
  template <class V>
  static DNSD_INLINE void series_step(V* e, const V* from, Index d, int term) {
    for (Index at = 0; at < d * d; ++at) e[at] = from[at] * (Scalar<V>(1) / term);
    for (Index at = 0; at < d * d; at += d + 1) e[at] += 1;
  }
};

template <class Visitor>
DNSD_INLINE void with_any_family(Family family, Visitor visit) {
  if (family == Family::qr) visit(Qr{});
  else if (family == Family::matrix_exp) visit(MatrixExp{});
  else with_family(family, visit);
}

}  // namespace dnsd::DNSD_ISA
