// The aggregate for diagonal maps.
//
// A batch of edges, from as many rows as it takes, has its raw values laid end to end, so that tanh
// fills every lane whatever d is. Then each row is summed. Stalks do not mix, so they are taken in
// groups that fit a vector: lanes are stalks for the maps, and features for the states.
#pragma once

#include "elementary.h"
#include "matrix.h"
#include "shape.h"
#include "walk.h"

namespace dnsd::DNSD_ISA {

// At most 8 lanes: wider vectors would be half empty at the usual d and f.
template <class T>
using StalkVector = Vector<T, (kVectorBytes < 8 * sizeof(T) ? kVectorBytes : 8 * sizeof(T))>;

// Calls body(k, lanes) for each vector of n numbers.
template <class V, class Body>
DNSD_INLINE void over_vectors(Index n, Body body) {
  Index k = 0;
  for (; k + kLanes<V> <= n; k += kLanes<V>) body(k, Whole<V>());
  if (k < n) body(k, Prefix<V>(n - k));
}

// A fixed Shape also promises own = 0, cross = 1 and no edge weights.
template <class T, Walk S, class Shape>
class DiagonalKernel {
  using V = StalkVector<T>;
  static constexpr int kWidth = kLanes<V>;
  static constexpr int kBatch = 48;  // edges
  static constexpr bool kPlain = Shape::d != 0;

  // The part of one row that is in the batch.
  struct Piece {
    Index near, begin, count;
    Sums<T> sums;
  };

 public:
  explicit DiagonalKernel(const WalkView<T, S>& view)
      : view_(view),
        d_{view.map.d},
        f_{view.f},
        maps_(take<T>(scratch_, kBatch * 2 * d_ + kLanes<Vector<T>>)) {}

  static Index far_pitch(Index width) { return width; }

  DNSD_INLINE void add(Index near, Index begin, Index end, Sums<T> sums) {
    while (begin < end) {
      const Index count = smaller(end - begin, kBatch - edges_);
      pieces_[piece_count_++] = {near, begin, count, sums};
      begin += count;
      if ((edges_ += count) == kBatch) flush();
    }
  }

  __attribute__((noinline)) void flush() {
    build_maps();
    Index first = 0;
    for (; first + kWidth < d_; first += kWidth) add_group<kWidth>(first);
    if constexpr (kPlain) add_group<(Shape::d - 1) % kWidth + 1>(first);
    else add_last_group<kWidth>(first);
    piece_count_ = edges_ = 0;
  }

  T* far_sums = nullptr;

 private:
  DNSD_INLINE bool has_own() const { return !kPlain && view_.own; }
  DNSD_INLINE bool has_cross() const { return kPlain || view_.cross != 0; }
  DNSD_INLINE Index map_size() const { return has_cross() ? 2 * d_ : d_; }

  DNSD_INLINE void build_maps() {
    const WalkView<T, S> view = view_;  // a copy that stores cannot be taken to change
    const Index d = d_, size = map_size();
    T* out = maps_;
    for (const Piece* piece = pieces_; piece < pieces_ + piece_count_; ++piece) {
      const T* near = view.near_raw + piece->near * 4 * d;
      for (Index e = piece->begin, end = e + piece->count; e < end; ++e, out += size) {
        const T* far = view.far_raw + view.rows.other[e] * 4 * d;
        over_vectors<V>(size, [&](Index k, auto lanes) __attribute__((always_inline)) {
          store(out + k, lanes.load(near + k) + lanes.load(far + k));
        });
      }
    }
    auto* flat = reinterpret_cast<Vector<T>*>(maps_);
    tanh_all(flat, flat, (out - maps_ + kLanes<Vector<T>> - 1) / kLanes<Vector<T>>);
  }

  template <int D>
  DNSD_INLINE void add_last_group(Index first) {
    if constexpr (D > 1)
      if (d_ - first < D) return add_last_group<D - 1>(first);
    add_group<D>(first);
  }

  // D stalks, from `first` on. Lanes past them hold other maps' values and are never stored.
  template <int D>
  __attribute__((noinline)) void add_group(Index first) {
    const WalkView<T, S> view = view_;
    T* const scattered = far_sums;
    const Index d = d_, f = f_, channels = d * f, size = map_size();
    const bool own = has_own(), cross = has_cross();
    const T sign = kPlain ? 1 : view.cross;
    const T* x = view.x + first * f;
    const T* grad = S == Walk::forward ? nullptr : view.grad_out + first * f;
    const T* summed = S == Walk::forward ? x : grad;
    const T* map = maps_ + first;

    for (const Piece* next = pieces_; next < pieces_ + piece_count_; ++next) {
      const auto [near, begin, count, sums] = *next;
      const std::int32_t* far = view.rows.other + begin;
      const T near_scale = view.node_scale(near);
      V factors[kBatch], own_sum{}, grad_a{}, grad_b{}, own_dot{};
      if (S == Walk::receivers && own)
        own_dot = stalk_dots<D>(grad + near * channels, x + near * channels, f);

      for (Index e = 0; e < count; ++e, map += size) {
        view.prefetch_raw(begin + e + kBatch, d);
        if (cross || S == Walk::senders) view.prefetch_state(begin + e + kBatch, channels);
        const V a = load<V>(map), b = cross ? load<V>(map + d) : V{};
        const T scale = near_scale * view.node_scale(far[e]);
        const T weight = kPlain ? scale : view.weighted(scale, begin + e);
        if (S != Walk::receivers) factors[e] = (weight * sign) * a * b;
        if (S != Walk::senders && own) own_sum += weight * a * a;
        if constexpr (S != Walk::forward) {
          const Index receiver = S == Walk::senders ? far[e] : near;
          const Index sender = S == Walk::senders ? near : far[e];
          const T* g = grad + receiver * channels;
          const V cross_dot = cross ? sign * stalk_dots<D>(g, x + sender * channels, f) : V{};
          V by_a = b * cross_dot, by_weight = by_a;
          if (own) {
            if (S == Walk::senders) own_dot = stalk_dots<D>(g, x + receiver * channels, f);
            by_weight += a * own_dot;
            by_a = by_weight + a * own_dot;
          }
          const V by_raw_a = (weight * tanh_slope(a)) * by_a;
          const V by_raw_b = (weight * tanh_slope(b)) * (a * cross_dot);
          grad_a += by_raw_a, grad_b += by_raw_b;
          if (S == Walk::senders && scattered) {
            __builtin_prefetch(scattered + view.far_node(begin + e + 16) * 2 * d);
            add_pair<D>(scattered + receiver * 2 * d + first, d, by_raw_a, by_raw_b);
          }
          if (!kPlain && S == Walk::senders && view.grad_edge_weight) {
            T lanes[kWidth];
            store(lanes, a * by_weight);
            T& out = view.grad_edge_weight[view.rows.edge[begin + e]];
            out = (first == 0 ? 0 : out) + scale * sum(lanes, D);
          }
        }
      }

      T* state = sums.state + first * f;
      if (S != Walk::receivers && cross)
        add_rows<D>(state, summed, far, factors, count, channels, f);
      if (S != Walk::senders && own) {
        const std::int32_t self = std::int32_t(near);
        const V factor = own_sum;
        add_rows<D>(state, summed, &self, &factor, 1, channels, f);
      }
      if (S != Walk::forward) add_pair<D>(sums.raw + first, d, grad_a, grad_b);
    }
  }

  // to [D] += a, and (to + d) [D] += b. In exact pieces: masked stores are slow on some processors.
  template <int D>
  static DNSD_INLINE void add_pair(T* to, Index d, V a, V b) {
    add_prefix<D>(to, a);
    add_prefix<D>(to + d, b);
  }

  // Lane s is the dot product of row s of u [D, f] and row s of v.
  template <int D>
  static DNSD_INLINE V stalk_dots(const T* u, const T* v, Index f) {
    V sums[D] = {};
    over_vectors<V>(f, [&](Index k, auto lanes) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int s = 0; s < D; ++s) {
        const V term = lanes.load(u + s * f + k) * lanes.load(v + s * f + k);
        sums[s] = kPlain && k == 0 ? term : sums[s] + term;
      }
    });
    return sum_each<D>(sums);
  }

  // out [D, f] += sum_e diag(factors[e]) rows[nodes[e]].
  template <int D>
  static DNSD_INLINE void add_rows(T* out, const T* rows, const std::int32_t* nodes,
                                   const V* factors, Index count, Index channels, Index f) {
    over_vectors<V>(f, [&](Index k, auto lanes) __attribute__((always_inline)) {
      V sums[D] = {};
      for (Index e = 0; e < count; ++e) {
        const T* row = rows + nodes[e] * channels + k;
        const T* factor = reinterpret_cast<const T*>(factors + e);
#pragma GCC unroll 8
        for (int s = 0; s < D; ++s) sums[s] += factor[s] * lanes.load(row + s * f);
      }
#pragma GCC unroll 8
      for (int s = 0; s < D; ++s) sums[s] += lanes.load(out + s * f + k);
#pragma GCC unroll 8
      for (int s = 0; s < D; ++s) lanes.store(out + s * f + k, sums[s]);
    });
  }

  const WalkView<T, S>& view_;
  const Size<Shape::d> d_;
  const Size<Shape::f> f_;
  Scratch scratch_;
  T* const maps_;  // [kBatch, map_size()], and room for a vector to overhang
  Piece pieces_[kBatch];
  Index piece_count_ = 0, edges_ = 0;
};

}  // namespace dnsd::DNSD_ISA
