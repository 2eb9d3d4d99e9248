// The aggregate for identity maps: a weighted sum of rows, as in a sparse matrix product.
#pragma once

#include "aggregate_diagonal.h"

namespace dnsd::DNSD_ISA {

template <class T, Walk S, class>
class IdentityKernel {
  using V = StalkVector<T>;
  static constexpr int kWidth = kLanes<V>;
  static constexpr int kBatch = 32;  // edges, whose rows stay in the first cache

 public:
  explicit IdentityKernel(const WalkView<T, S>& view) : view_(view) {}

  static Index far_pitch(Index width) { return width; }

  void add(Index near, Index begin, Index end, Sums<T> sums) {
    const WalkView<T, S> view = view_;  // a copy that stores cannot be taken to change
    const Index channels = view.channels;
    const T* summed = S == Walk::forward ? view.x : view.grad_out;
    const bool gathers = S != Walk::receivers && view.cross != 0;
    T total = 0;
    for (; begin < end; begin += kBatch) {
      const Index count = smaller(end - begin, kBatch);
      const std::int32_t* far = view.rows.other + begin;
      T factors[kBatch], batch_total = 0;
      for (Index e = 0; e < count; ++e) {
        if (gathers) view.prefetch_state(begin + e + kBatch, channels);
        const T scale = view.node_scale(near) * view.node_scale(far[e]);
        const T weight = view.weighted(scale, begin + e);
        factors[e] = view.cross * weight, batch_total += weight;
        if (view.grad_edge_weight)
          view.grad_edge_weight[view.rows.edge[begin + e]] = scale * by_weight(far[e], near);
      }
      total += batch_total;
      if (gathers) add_rows(sums.state, summed, far, factors, count, channels);
    }
    const std::int32_t self = std::int32_t(near);
    if (S != Walk::senders && view.own) add_rows(sums.state, summed, &self, &total, 1, channels);
  }

  void flush() {}

  T* far_sums = nullptr;

 private:
  // G_i . (own * X_i + cross * X_j)
  DNSD_INLINE T by_weight(Index receiver, Index sender) const {
    const Index channels = view_.channels;
    const T* grad = view_.grad_out + receiver * channels;
    V total{};
    over_vectors<V>(channels, [&](Index k, auto lanes) __attribute__((always_inline)) {
      V delta{};
      if (view_.cross != 0) delta = view_.cross * lanes.load(view_.x + sender * channels + k);
      if (view_.own) delta += lanes.load(view_.x + receiver * channels + k);
      total += lanes.load(grad + k) * delta;
    });
    return sum_lanes(total);
  }

  // out [channels] += sum_e factors[e] rows[nodes[e]], in spans of up to Vectors vectors.
  template <int Vectors = 8>
  static DNSD_INLINE void add_rows(T* out, const T* rows, const std::int32_t* nodes,
                                   const T* factors, Index count, Index channels, Index k = 0) {
    const auto add_span = [&](auto lanes) __attribute__((always_inline)) {
      V sums[Vectors] = {};
      for (Index e = 0; e < count; ++e) {
        const T* row = rows + nodes[e] * channels + k;
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) sums[v] += factors[e] * lanes.load(row + v * kWidth);
      }
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v)
        lanes.store(out + k + v * kWidth, lanes.load(out + k + v * kWidth) + sums[v]);
    };
    for (; k + Vectors * kWidth <= channels; k += Vectors * kWidth) add_span(Whole<V>());
    if (k == channels) return;
    if constexpr (Vectors > 1) add_rows<Vectors / 2>(out, rows, nodes, factors, count, channels, k);
    else add_span(Prefix<V>(channels - k));
  }

  const WalkView<T, S>& view_;
};

}  // namespace dnsd::DNSD_ISA
