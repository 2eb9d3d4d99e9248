// The stage that draws a map's raw values at random, and draws the same ones again in each walk.
// dnsd/_backends/noise.py defines it in plain torch.
#pragma once

#include "edge_batch.h"
#include "elementary.h"
#include "hash.h"

namespace dnsd::DNSD_ISA {

// A map's table is m [width] and then q [width]. Its raw values are tanh(m) + e^(v / 2) xi, where
// v = -ELU(-q) and xi is standard normal. B has the edge's own xi, and A that of its reverse. An
// edge without a reverse has A = B.
template <class V>
class EdgeDraws {
  using T = Scalar<V>;

 public:
  // It draws A alone if `count` is 1, but always reads both tables.
  EdgeDraws(const Stages& stages, Index width, Index count)
      : hash_(stages.draw_seed ? *stages.draw_seed : 0),
        reverse_(stages.reverse),
        width_(width),
        count_(count) {}

  // Leaves in `tables` the derivatives of the raw values.
  __attribute__((noinline)) void draw(const EdgeBatch<V>& batch, V* raw, V* tables) {
    const Index width = width_;
    Index edges[kLanes<V>];
    batch.positions(edges);
    std::uint32_t numbers[2][kLanes<V>];
    T lacks_reverse[kLanes<V>];
    has_lone_edges_ = false;
    for (int lane = 0; lane < kLanes<V>; ++lane) {
      const Index reverse = reverse_[edges[lane]];
      numbers[0][lane] = std::uint32_t(reverse < 0 ? edges[lane] : reverse);
      numbers[1][lane] = std::uint32_t(edges[lane]);
      lacks_reverse[lane] = reverse < 0;
      has_lone_edges_ |= reverse < 0;
    }
    is_lone_ = load<V>(lacks_reverse);
    for (Index k = 0; has_lone_edges_ && k < 2 * width; ++k)
      tables[k] = is_lone_ > 0 ? tables[2 * width + k] : tables[k];

    for (Index map = 0; map < count_; ++map, raw += width, tables += 2 * width) {
      fill_with_noise(raw, load<Words<V>>(numbers[map]));
      V *means = tables, *scales = tables + width;
      tanh_all(means, means, width);
      for (Index k = 0; k < width; ++k) scales[k] = -elu(-scales[k]);
      for (Index k = 0; k < width; ++k) {
        const V v = scales[k], noise = exp(v / 2) * raw[k];
        raw[k] = means[k] + noise;
        means[k] = tanh_slope(means[k]);
        scales[k] = noise / 2 * (v > 0 ? 1 - v : splat<V>(1));
      }
    }
  }

  __attribute__((noinline)) void backward(V* grad_tables, const V* slopes,
                                          const V* grad_raw) const {
    const Index width = width_;
    for (Index map = 0; map < 2; ++map)
      for (Index at = 2 * map * width; at < 2 * (map + 1) * width; at += width)
        for (Index k = 0; k < width; ++k)
          grad_tables[at + k] = map < count_ ? slopes[at + k] * grad_raw[map * width + k] : V{};
    for (Index k = 0; has_lone_edges_ && k < 2 * width; ++k) {
      grad_tables[2 * width + k] += is_lone_ > 0 ? grad_tables[k] : V{};
      grad_tables[k] = is_lone_ > 0 ? V{} : grad_tables[k];
    }
  }

 private:
  // Strictly between 0 and 1, and exact in float32.
  DNSD_INLINE V uniform(Words<V> positions) const {
    using Signed = Vector<std::int32_t, sizeof(Words<V>)>;
    return (__builtin_convertvector(Signed(hash_(positions) >> 9), V) + T(0.5)) * T(0x1p-23);
  }

  // By Box and Muller's method, two at a time.
  DNSD_INLINE void fill_with_noise(V* noise, Words<V> edges) const {
    const Index width = width_;
    const Words<V> first = edges * std::uint32_t(width + width % 2);
    for (Index k = 0; k < width; k += 2) {
      const V radius = sqrt(-2 * log(uniform(first + std::uint32_t(k))));
      const V turn = uniform(first + std::uint32_t(k + 1)) - T(0.5);
      const V sine = sin_pi(turn), cosine = sin_pi(T(0.5) - (turn < 0 ? -turn : turn));
      noise[k] = radius * (cosine * cosine - sine * sine);
      if (k + 1 < width) noise[k + 1] = radius * (2 * sine * cosine);
    }
  }

  const Hash hash_;
  const std::int32_t* const reverse_;
  const Index width_, count_;
  V is_lone_{};  // 1 for an edge without a reverse
  bool has_lone_edges_ = false;
};

}  // namespace dnsd::DNSD_ISA
