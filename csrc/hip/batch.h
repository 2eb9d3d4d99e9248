// A batch of edges in a wavefront's memory: their maps, and their terms in each walk.
#pragma once

#include "walk.h"
// After the lane functions, which it uses.
#include "costly_maps.h"

namespace dnsd::gpu {

enum class Kind {
  diagonal,   // the family of that name, given diagonals, or the identity without a gate
  entrywise,  // full or given: each entry of a map comes from one raw value
  built,      // the other families: one lane builds each map
};

// Where an edge's arrays start. Its raw values [2, width] come first.
struct Tiles {
  DNSD_BOTH Tiles(Kind kind, bool backward, Index d, Index f, Index width) {
    if (kind == Kind::diagonal) width = d;  // the identity has no raw values, but has its ones
    const Index state = kind == Kind::diagonal ? 0 : d * f;
    const Index square = kind == Kind::built ? 2 * d * d : 0;
    Index at = 2 * width;
    const auto next = [&at](Index count) { return int((at += count) - count); };
    map = square ? next(square) : 0;
    work = next(square ? 2 * map_work(d) : 0);
    delta = next(state);
    grad_delta = next(backward ? (state ? state : d) : 0);
    grad_raw = next(backward ? 2 * width : 0);
    grad_map = square && backward ? next(square) : grad_raw;
    size = at | 1;  // odd, so that lanes on different edges use different banks
  }

  int map, work, delta, grad_delta, grad_raw, grad_map;
  Index size;
};

// What all kinds share.
template <class S, bool Backward, class Shape, Kind K>
class EdgeBatch {
 public:
  using T = Wide<S>;
  static constexpr bool kFixed = Shape::d != 0;

  DNSD_INLINE EdgeBatch(const Walk<S>& p, Edge<T>* edges, T* memory)
      : p_(p),
        d_(size_or<Shape::d>(p.map.d)),
        f_(size_or<Shape::f>(p.f)),
        width_(K == Kind::diagonal    ? d_
               : K == Kind::entrywise ? d_ * d_
                                      : int(p.map.width)),
        tiles_(K, Backward, d_, f_, width_),
        edges_(edges),
        memory_(memory) {}

  DNSD_INLINE T raw(int b, int k) const { return Backward ? tile(b)[tiles_.grad_raw + k] : 0; }

  // After prepare and a barrier. `sums` is this block's share of the gradient of linear.
  DNSD_INLINE void features_backward(int n, T* sums) const {
    if constexpr (Backward) {
      const int size = p_.edge_dim;
      each(2 * width_, size, [&](int k, int feature) {
        sums[k * size + feature] += own_sum<T>(
            n, [&](int b) { return edges_[b].weight * raw(b, k) * p_.attr[attr_at(b) + feature]; });
      });
      if (!p_.grad_attr) return;
      each(n, size, [&](int b, int feature) {
        const auto term = [&](int k) { return raw(b, k) * p_.linear[k * size + feature]; };
        p_.grad_attr[attr_at(b) + feature] = edges_[b].weight * own_sum<T>(2 * width_, term);
      });
    }
  }

 protected:
  DNSD_INLINE Index attr_at(int b) const { return Index(edges_[b].position) * p_.edge_dim; }
  DNSD_INLINE bool given() const { return K != Kind::built && p_.map.family == Family::given; }
  DNSD_INLINE T* tile(int b) const { return memory_ + b * int(tiles_.size); }

  DNSD_INLINE T read(const S* states, int node, int entry) const {
    return widen(states[Index(node) * (d_ * f_) + entry]);
  }
  DNSD_INLINE T x_receiver(int b, int entry) const { return read(p_.x, edges_[b].receiver, entry); }
  DNSD_INLINE T x_sender(int b, int entry) const { return read(p_.x, edges_[b].sender, entry); }
  DNSD_INLINE T grad(int b, int entry) const {
    return read(p_.grad_out, edges_[b].receiver, entry);
  }

  // Unless the kind is `built`, that leaves the maps themselves.
  DNSD_INLINE void read_raw(int n) const {
    const int pair = 2 * width_;
    each(n, pair, [&](int b, int k) {
      const Edge<T>& edge = edges_[b];
      if (K == Kind::diagonal && p_.map.family == Family::identity) {
        tile(b)[k] = 1;
        return;
      }
      if (given()) {
        tile(b)[k] = widen(p_.raw[Index(edge.position) * pair + k]);
        return;
      }
      T sum = widen(p_.raw[Index(edge.receiver) * 2 * pair + k]) +
              widen(p_.raw[(Index(edge.sender) * 2 + 1) * pair + k]);
#pragma unroll 1
      for (int feature = 0; feature < p_.edge_dim; ++feature)
        sum += p_.attr[attr_at(b) + feature] * p_.linear[k * p_.edge_dim + feature];
      tile(b)[k] = K == Kind::built ? sum : tanh(sum);
    });
    barrier();
  }

  // Takes the gradient of entry k of [A, B].
  DNSD_INLINE void entry_backward(int b, int k, T by_map) const {
    const Edge<T>& edge = edges_[b];
    if (K == Kind::built) tile(b)[tiles_.grad_map + k] = by_map;
    else if (!given()) tile(b)[tiles_.grad_raw + k] = by_map * tanh_slope(tile(b)[k]);
    else if (p_.grad_given)
      p_.grad_given[Index(edge.position) * 2 * width_ + k] = narrow<S>(edge.weight * by_map);
  }

  const Walk<S>& p_;
  const int d_, f_, width_;
  const Tiles tiles_;
  Edge<T>* const edges_;
  T* const memory_;
};

template <class S, bool Backward, class Shape>
class DiagonalBatch : public EdgeBatch<S, Backward, Shape, Kind::diagonal> {
  using Base = EdgeBatch<S, Backward, Shape, Kind::diagonal>;
  using T = Wide<S>;
  using Base::p_, Base::d_, Base::f_, Base::tiles_, Base::edges_, Base::tile;
  using Base::x_receiver, Base::x_sender, Base::grad;

 public:
  using Base::Base;

  DNSD_INLINE void prepare(int n) const {
    this->read_raw(n);
    if (!Backward) return;
    each(n, d_, [&](int b, int s) {
      const auto dot_with = [&](int node) {
        return own_sum<T>(
            f_, [&](int k) { return grad(b, s * f_ + k) * this->read(p_.x, node, s * f_ + k); });
      };
      const T a = tile(b)[s], own = p_.own ? a * dot_with(edges_[b].receiver) : 0;
      const T cross_dot = p_.cross ? p_.cross * dot_with(edges_[b].sender) : 0;
      const T along = p_.cross ? own + tile(b)[d_ + s] * cross_dot : own;
      this->entry_backward(b, s, along + own);
      this->entry_backward(b, d_ + s, a * cross_dot);
      tile(b)[tiles_.grad_delta + s] = a * along;  // this stalk's share of the weight's gradient
    });
    if (!p_.grad_edge_weight) return;
    barrier();
    row_sums<T>(
        n, d_, [&](int b, int s) { return tile(b)[tiles_.grad_delta + s]; },
        [&](int b, T total) { p_.grad_edge_weight[edges_[b].position] = edges_[b].scale * total; });
  }

  DNSD_INLINE T state(int b, int entry) const {
    const int s = unsigned(entry) / f_;
    const T a = tile(b)[s], cross = p_.cross * tile(b)[d_ + s];
    if (Backward)
      return p_.by_sender && !p_.cross ? 0 : (p_.by_sender ? cross : a) * a * grad(b, entry);
    const T delta = p_.cross ? cross * x_sender(b, entry) : 0;
    return a * (p_.own ? delta + a * x_receiver(b, entry) : delta);
  }
};

template <class S, bool Backward, class Shape, Kind K>
class MatrixBatch : public EdgeBatch<S, Backward, Shape, K> {
  using Base = EdgeBatch<S, Backward, Shape, K>;
  using T = Wide<S>;
  using Base::p_, Base::d_, Base::f_, Base::width_, Base::tiles_, Base::edges_, Base::tile;
  using Base::x_receiver, Base::x_sender, Base::grad;

 public:
  using Base::Base;

  DNSD_INLINE void prepare(int n) const {
    this->read_raw(n);
    if constexpr (K == Kind::built) build_maps(n);
    // delta = own * A X_i + cross * B X_j, and its gradient A G_i
    each(n, d_ * f_, [&](int b, int entry) {
      const int s = unsigned(entry) / f_, k = entry - s * f_;
      const auto times = [&](int side, const S* states, int node) {
        return own_sum<T>(d_, [&](int t) {
          return map(b, side)[s * d_ + t] * this->read(states, node, t * f_ + k);
        });
      };
      T delta = p_.cross ? p_.cross * times(1, p_.x, edges_[b].sender) : 0;
      if (p_.own) delta += times(0, p_.x, edges_[b].receiver);
      tile(b)[tiles_.delta + entry] = delta;
      if (Backward) tile(b)[tiles_.grad_delta + entry] = times(0, p_.grad_out, edges_[b].receiver);
    });
    if constexpr (Backward) backward_batch(n);
  }

  DNSD_INLINE T state(int b, int entry) const {
    const bool by_sender = Backward && p_.by_sender;
    if (by_sender && !p_.cross) return 0;
    const int s = unsigned(entry) / f_, k = entry - s * f_;
    const T *left = map(b, by_sender),
            *right = tile(b) + (Backward ? tiles_.grad_delta : tiles_.delta);
    const T total = own_sum<T>(d_, [&](int t) { return left[t * d_ + s] * right[t * f_ + k]; });
    return by_sender ? p_.cross * total : total;
  }

 private:
  // Side 0 is A, and side 1 is B.
  DNSD_INLINE T* map(int b, int side) const { return tile(b) + tiles_.map + side * d_ * d_; }

  DNSD_INLINE MapTiles<T> map_tiles(int b, int side) const {
    return {tile(b) + side * width_, map(b, side), tile(b) + tiles_.work + side * map_work(d_)};
  }

  DNSD_INLINE bool gated() const { return K == Kind::built && p_.map.gated; }

  DNSD_INLINE void build_maps(int n) const {
    if (gated())
      each(n, [&](int b) {
        T &first = tile(b)[width_ - 1], &second = tile(b)[2 * width_ - 1];
        first = sigmoid(first), second = sigmoid(second);
        const T gate = first * second * (first * second);
        edges_[b].scale *= gate, edges_[b].weight *= gate;
      });
    each(n, p_.cross ? 2 : 1, [&](int b, int side) {
      with_any_family(p_.map.family, [&](auto family) { family.build(p_.map, map_tiles(b, side)); });
    });
    barrier();
  }

  DNSD_INLINE void backward_batch(int n) const {
    barrier();
    each(n, d_ * d_, [&](int b, int entry) {
      const int s = unsigned(entry) / d_, t = entry - s * d_;
      const T* delta = tile(b) + tiles_.delta + s * f_;
      const T* grad_delta = tile(b) + tiles_.grad_delta + s * f_;
      T by_a = 0, by_b = 0;
      for (int k = 0; k < f_; ++k) {
        by_a += delta[k] * grad(b, t * f_ + k);
        if (p_.own) by_a += grad_delta[k] * x_receiver(b, t * f_ + k);
        if (p_.cross) by_b += grad_delta[k] * x_sender(b, t * f_ + k);
      }
      this->entry_backward(b, entry, by_a);
      this->entry_backward(b, d_ * d_ + entry, p_.cross * by_b);
    });
    if constexpr (K == Kind::built) {
      barrier();
      each(n, 2, [&](int b, int side) {
        T* grad_raw = tile(b) + tiles_.grad_raw + side * width_;
        if (side && !p_.cross) {
          for (int k = 0; k < width_ - gated(); ++k) grad_raw[k] = 0;
          return;
        }
        with_any_family(p_.map.family, [&](auto family) {
          family.build_backward(p_.map, map_tiles(b, side),
                                tile(b) + tiles_.grad_map + side * d_ * d_, grad_raw);
        });
      });
    }
    if (!gated() && !p_.grad_edge_weight) return;
    row_sums<T>(
        n, d_ * f_,
        [&](int b, int k) { return tile(b)[tiles_.delta + k] * tile(b)[tiles_.grad_delta + k]; },
        [&](int b, T total) {
          for (int k = width_ - 1; gated() && k < 2 * width_; k += width_)
            tile(b)[tiles_.grad_raw + k] = 2 * (1 - tile(b)[k]) * total;
          if (p_.grad_edge_weight)
            p_.grad_edge_weight[edges_[b].position] = edges_[b].scale * total;
        });
  }
};

}  // namespace dnsd::gpu
