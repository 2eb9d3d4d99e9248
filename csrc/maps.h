// The matrix map families, over a lane type V. The includer supplies Scalar<V> and the lane
// functions (tanh and so on). dnsd/_backends/maps.py defines each in plain torch.
//
// A family is two functions. `build` turns raw [width] into map [d, d], and may leave whatever
// `build_backward` needs in raw and work. `build_backward` turns the map's gradient into raw's, and
// may overwrite the former and work.
#pragma once

#include "matrix.h"

namespace dnsd::DNSD_ISA {

template <class V>
struct MapTiles {
  V* raw;
  V* map;
  V* work;                // [map_work(d)]
  bool squashed = false;  // for a family that starts_with_tanh: raw holds that tanh already
  bool has_tanh = true;   // if not, it must be `squashed`, and raw stands in for the tanh

  // The derivative of the tanh, from its value.
  DNSD_INLINE V slope(V value) const { return has_tanh ? tanh_slope(value) : splat<V>(1); }
};

DNSD_BOTH bool starts_with_tanh(Family family) {
  return family == Family::diagonal || family == Family::full || family == Family::low_rank ||
         family == Family::cayley || family == Family::householder ||
         family == Family::row_householder;
}

template <class V>
DNSD_INLINE void squash(MapTiles<V> tiles, Index n) {
  if (!tiles.squashed) tanh_all(tiles.raw, tiles.raw, n);
}

DNSD_BOTH Index map_work(Index d) { return 4 * d * d + 2 * d; }

// The user's own maps, one pair per edge.
struct Given {
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    const Index d = shape.d;
    if (shape.width == d * d)
      for (Index k = 0; k < d * d; ++k) tiles.map[k] = tiles.raw[k];
    else
      for (Index s = 0; s < d; ++s) tiles.map[s * d + s] = tiles.raw[s];
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V>, V* grad_map,
                                         V* grad_raw) {
    const Index step = shape.width == shape.d * shape.d ? 1 : shape.d + 1;
    for (Index k = 0; k < shape.width; ++k) grad_raw[k] = grad_map[k * step];
  }
};

// It has no raw values of its own. Only gated maps come this way.
struct Identity {
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    for (Index k = 0; k < shape.d * shape.d; ++k) tiles.map[k] = V{};
    for (Index s = 0; s < shape.d; ++s) tiles.map[s * shape.d + s] += 1;
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape&, MapTiles<V>, V*, V*) {}
};

// Its map may be the same tile as raw, and must be if that is squashed. It also serves to make a
// diagonal, of d raw values.
struct Full {
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    if (!tiles.squashed) tanh_all(tiles.map, tiles.raw, shape.width);
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* grad_map,
                                         V* grad_raw) {
    for (Index k = 0, n = shape.width; k < n; ++k)
      grad_raw[k] = grad_map[k] * tiles.slope(tiles.map[k]);
  }
};

// I - softmax of each row. Leaves the softmax in raw.
struct Attention {
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    const Index d = shape.d;
    for (V* row = tiles.raw; row < tiles.raw + d * d; row += d) {
      V top = row[0];
      for (Index k = 1; k < d; ++k) top = row[k] > top ? row[k] : top;
      for (Index k = 0; k < d; ++k) row[k] -= top;
    }
    for (Index k = 0; k < d * d; ++k) tiles.raw[k] = exp(tiles.raw[k]);
    for (Index s = 0; s < d; ++s) {
      V *row = tiles.raw + s * d, *out = tiles.map + s * d;
      const V inverse = 1 / sum(row, d);
      for (Index k = 0; k < d; ++k) out[k] = -(row[k] *= inverse);
      out[s] += 1;
    }
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* grad_map,
                                         V* grad_raw) {
    const Index d = shape.d;
    for (Index at = 0; at < d * d; at += d) {
      const V mean = dot(grad_map + at, tiles.raw + at, d);
      for (Index k = at; k < at + d; ++k) grad_raw[k] = tiles.raw[k] * (mean - grad_map[k]);
    }
  }
};

// tanh(raw) is [d, 2 * rank]: (its left half) (its right half)^T.
struct LowRank {
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    const Index d = shape.d, rank = shape.width / (2 * d);
    squash(tiles, 2 * d * rank);
    product(tiles.map, row_major(tiles.raw, 2 * rank), transposed(tiles.raw + rank, 2 * rank), d, d,
            rank);
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* grad_map,
                                         V* grad_raw) {
    const Index d = shape.d, rank = shape.width / (2 * d), step = 2 * rank;
    for (Index s = 0; s < d; ++s)
      for (Index r = 0; r < rank; ++r) {
        const V *left = tiles.raw + r, *right = left + rank;
        V by_left{}, by_right{};
        for (Index k = 0; k < d; ++k) {
          by_left += grad_map[s * d + k] * right[k * step];
          by_right += grad_map[k * d + s] * left[k * step];
        }
        grad_raw[s * step + r] = by_left * tiles.slope(left[s * step]);
        grad_raw[s * step + rank + r] = by_right * tiles.slope(right[s * step]);
      }
  }
};

// (I - K)^-1 (I + K) = 2 (I - K)^-1 - I, for the skew K that Skew::build leaves in map.
template <class Skew>
struct Cayley {
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    const Index d = shape.d;
    Skew::build(shape, tiles);
    V *left = tiles.work + d * d, *inverse = tiles.work;
    for (Index k = 0; k < d * d; ++k) left[k] = -tiles.map[k], inverse[k] = V{};
    for (Index k = 0; k < d * d; k += d + 1) left[k] += 1, inverse[k] += 1;
    eliminate(left, inverse, d);
    for (Index k = 0; k < d * d; ++k) tiles.map[k] = 2 * inverse[k];
    for (Index k = 0; k < d * d; k += d + 1) tiles.map[k] -= 1;
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* grad_map,
                                         V* grad_raw) {
    const Index d = shape.d;
    V *inverse = tiles.work, *half_way = tiles.work + d * d, *half_grad = half_way + d * d;
    product(half_way, transposed(inverse, d), row_major(grad_map, d), d, d, d);
    product(half_grad, row_major(half_way, d), transposed(inverse, d), d, d, d);
    // K = U - U^T; this is U's gradient.
    for (Index s = 0; s < d; ++s)
      for (Index k = 0; k < d; ++k)
        grad_map[s * d + k] = 2 * (half_grad[s * d + k] - half_grad[k * d + s]);
    Skew::build_backward(shape, tiles, grad_map, grad_raw);
  }

 private:
  // Gauss-Jordan. The pivots of I - K are at least 1, so rows are exchanged only where K is
  // unbounded and the entries could grow.
  template <class V>
  static DNSD_DEVICE void eliminate(V* left, V* right, Index d) {
    for (Index k = 0; k < d; ++k) {
      V *pivot_left = left + k * d, *pivot_right = right + k * d;
      if (!Skew::kBounded)
        for (Index s = k + 1; s < d; ++s) {
          const auto better = magnitude(left[s * d + k]) > magnitude(pivot_left[k]);
          const auto exchange = [&](V& a, V& b) {
            const V first = better ? b : a;
            b = better ? a : b, a = first;
          };
          for (Index c = k; c < d; ++c) exchange(pivot_left[c], left[s * d + c]);
          for (Index c = 0; c < d; ++c) exchange(pivot_right[c], right[s * d + c]);
        }
      const Index filled = Skew::kBounded ? k + 1 : d;
      const V scale = 1 / pivot_left[k];
      for (Index c = k + 1; c < d; ++c) pivot_left[c] *= scale;
      for (Index c = 0; c < filled; ++c) pivot_right[c] *= scale;
      for (Index s = 0; s < d; ++s) {
        if (s == k) continue;
        const V factor = left[s * d + k];
        for (Index c = k + 1; c < d; ++c) left[s * d + c] -= factor * pivot_left[c];
        for (Index c = 0; c < filled; ++c) right[s * d + c] -= factor * pivot_right[c];
      }
    }
  }
};

// map = factor * (from - from^T); the two may be the same tile.
template <class V>
DNSD_INLINE void skew_part(V* map, const V* from, Index d, Scalar<V> factor) {
  for (Index s = 0; s < d; ++s)
    for (Index k = s; k < d; ++k) {
      const V value = factor * (from[s * d + k] - from[k * d + s]);
      map[s * d + k] = value, map[k * d + s] = -value;
    }
}

// U is half the clamped tanh, in the strict upper triangle.
struct TriangleSkew {
  static constexpr bool kBounded = true;

  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    const Index d = shape.d;
    squash(tiles, d * (d - 1) / 2);
    for (Index s = 0, at = 0; s < d; ++s) {
      tiles.map[s * d + s] = V{};
      for (Index k = s + 1; k < d; ++k, ++at) {
        const V value = clamp(tiles.raw[at], Scalar<V>(shape.limit)) / 2;
        tiles.map[s * d + k] = value, tiles.map[k * d + s] = -value;
      }
    }
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* grad_u,
                                         V* grad_raw) {
    const Index d = shape.d;
    for (Index s = 0, at = 0; s < d; ++s)
      for (Index k = s + 1; k < d; ++k, ++at) {
        const V p = tiles.raw[at];
        const V passed = clamp(p, Scalar<V>(shape.limit)) == p ? grad_u[s * d + k] : V{};
        grad_raw[at] = passed * tiles.slope(p) / 2;
      }
  }
};

// U is half the attention map.
struct AttentionSkew {
  static constexpr bool kBounded = true;

  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    Attention::build(shape, tiles);
    skew_part(tiles.map, tiles.map, shape.d, 0.5);
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* grad_u,
                                         V* grad_raw) {
    for (Index k = 0; k < shape.d * shape.d; ++k) grad_u[k] /= 2;
    Attention::build_backward(shape, tiles, grad_u, grad_raw);
  }
};

// U = -raw
struct RawSkew {
  static constexpr bool kBounded = false;

  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    skew_part(tiles.map, tiles.raw, shape.d, -1);
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V>, V* grad_u,
                                         V* grad_raw) {
    for (Index k = 0; k < shape.d * shape.d; ++k) grad_raw[k] = -grad_u[k];
  }
};

// H(v_0) ... H(v_{d-1}), where v_k is row k from Rows::build, over Rows::divisor(its norm).
template <class Rows>
struct Householder {
  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles) {
    const Index d = shape.d;
    V *vectors = tiles.work, *images = vectors + d * d, *norms = images + d * d, *q = tiles.map;
    Rows::build(shape, tiles, vectors);
    for (Index k = 0; k < d * d; ++k) q[k] = V{};
    for (Index k = 0; k < d * d; k += d + 1) q[k] += 1;
    for (Index k = 0; k < d; ++k) {
      V* v = vectors + k * d;
      norms[k] = sqrt(dot(v, v, d));
      const V inverse = 1 / Rows::divisor(norms[k]);
      for (Index c = 0; c < d; ++c) v[c] *= inverse;
    }
    for (Index k = 0; k < d; ++k) {
      const V* v = vectors + k * d;
      const Index first = Rows::kTriangular ? k : 0;
      for (Index s = 0; s < d; ++s) {
        V image{};
        for (Index c = first; c < d; ++c) image += q[s * d + c] * v[c];
        images[k * d + s] = image *= 2;
        for (Index c = first; c < d; ++c) q[s * d + c] -= image * v[c];
      }
    }
  }

  // Undoes the reflections one by one. Where v is not a unit vector H(v) is not its own inverse,
  // so this uses the images 2 Q v that `build` kept.
  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles, V* g,
                                         V* grad_raw) {
    const Index d = shape.d;
    V *vectors = tiles.work, *images = vectors + d * d, *norms = images + d * d;
    V *q = norms + d, *grad_rows = q + d * d;
    for (Index k = 0; k < d * d; ++k) q[k] = tiles.map[k], grad_rows[k] = V{};
    for (Index k = d - 1; k >= 0; --k) {
      const V* v = vectors + k * d;
      V* grad_v = grad_rows + k * d;
      const Index first = Rows::kTriangular ? k : 0;
      for (Index s = 0; s < d; ++s) {
        const V image = images[k * d + s];
        V along{};
        for (Index c = first; c < d; ++c) along += g[s * d + c] * v[c];
        along *= 2;
        for (Index c = first; c < d; ++c) {
          const V before = q[s * d + c] += image * v[c], incoming = g[s * d + c];
          grad_v[c] -= incoming * image + before * along;
          g[s * d + c] = incoming - along * v[c];
        }
      }
      const V inverse = 1 / Rows::divisor(norms[k]);
      const V radial = dot(grad_v, v, d) * Rows::divisor_slope_over_norm(norms[k]);
      for (Index c = 0; c < d; ++c) grad_v[c] = grad_v[c] * inverse - radial * v[c];
    }
    Rows::build_backward(shape, tiles, grad_rows, grad_raw);
  }
};

constexpr double kTinyNorm = 1e-8;

// The rows of tanh(raw).
struct TanhRows {
  static constexpr bool kTriangular = false;

  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles, V* rows) {
    squash(tiles, shape.d * shape.d);
    for (Index k = 0; k < shape.d * shape.d; ++k) rows[k] = tiles.raw[k];
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles,
                                         const V* grad_rows, V* grad_raw) {
    for (Index k = 0; k < shape.d * shape.d; ++k)
      grad_raw[k] = grad_rows[k] * tiles.slope(tiles.raw[k]);
  }

  template <class V>
  static DNSD_DEVICE V divisor(V norm) {
    return norm < Scalar<V>(kTinyNorm) ? splat<V>(kTinyNorm) : norm;
  }

  template <class V>
  static DNSD_DEVICE V divisor_slope_over_norm(V norm) {
    return norm < Scalar<V>(kTinyNorm) ? V{} : 1 / norm;
  }
};

// The columns of the unit lower triangle that tanh(raw) fills by rows. Their norms are at least 1.
struct TriangleRows : TanhRows {
  static constexpr bool kTriangular = true;

  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles, V* rows) {
    const Index d = shape.d;
    squash(tiles, d * (d - 1) / 2);
    for (Index s = 0, at = 0; s < d; ++s) {
      for (Index k = 0; k < s; ++k) rows[k * d + s] = tiles.raw[at++], rows[s * d + k] = V{};
      rows[s * d + s] = splat<V>(1);
    }
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V> tiles,
                                         const V* grad_rows, V* grad_raw) {
    for (Index s = 0, at = 0; s < shape.d; ++s)
      for (Index k = 0; k < s; ++k, ++at)
        grad_raw[at] = grad_rows[k * shape.d + s] * tiles.slope(tiles.raw[at]);
  }
};

// The rows of raw itself.
struct RawRows {
  static constexpr bool kTriangular = false;

  template <class V>
  static DNSD_DEVICE void build(const MapShape& shape, MapTiles<V> tiles, V* rows) {
    for (Index k = 0; k < shape.d * shape.d; ++k) rows[k] = tiles.raw[k];
  }

  template <class V>
  static DNSD_DEVICE void build_backward(const MapShape& shape, MapTiles<V>, const V* grad_rows,
                                         V* grad_raw) {
    for (Index k = 0; k < shape.d * shape.d; ++k) grad_raw[k] = grad_rows[k];
  }

  template <class V>
  static DNSD_DEVICE V divisor(V norm) {
    return norm + Scalar<V>(kTinyNorm);
  }

  template <class V>
  static DNSD_DEVICE V divisor_slope_over_norm(V norm) {
    return norm == 0 ? V{} : 1 / norm;
  }
};

template <class Visitor>
DNSD_INLINE void with_family(Family family, Visitor visit) {
  switch (family) {
    case Family::diagonal: return;  // has a kernel of its own
    case Family::qr:
    case Family::matrix_exp: return;  // in costly_maps.h
    case Family::given: return visit(Given{});
    case Family::full: return visit(Full{});
    case Family::attention: return visit(Attention{});
    case Family::low_rank: return visit(LowRank{});
    case Family::cayley: return visit(Cayley<TriangleSkew>{});
    case Family::attention_cayley: return visit(Cayley<AttentionSkew>{});
    case Family::raw_cayley: return visit(Cayley<RawSkew>{});
    case Family::householder: return visit(Householder<TriangleRows>{});
    case Family::row_householder: return visit(Householder<TanhRows>{});
    case Family::raw_householder: return visit(Householder<RawRows>{});
    case Family::identity: return visit(Identity{});
  }
}

}  // namespace dnsd::DNSD_ISA
