// The aggregate for diagonal maps at a fixed shape, with the exponentials moved to the nodes:
//
//   tanh(p + q) = (e^2q - e^-2p) / (e^2q + e^-2p)
//
// An edge then costs a division in place of two tanh, and one loop does all of its work. This form
// errs by about 1e-7 however small the map is, and its products overflow for large p and q, so it
// serves only where `Exponentials::usable` says so.
#pragma once

#include "elementary.h"
#include "shape.h"
#include "walk.h"

namespace dnsd::DNSD_ISA {

// The same lane of the other half.
struct OtherHalf {
  static constexpr unsigned source(int lane, int, int) { return lane ^ 4; }
};

// The lower or the upper half, twice.
template <int Upper>
struct HalfTwice {
  static constexpr unsigned source(int lane, int, int) { return lane % 4 + 4 * Upper; }
};

// One edge's or node's values for A and B: a vector each, or for d <= 4 half a vector each.
template <class V, int D>
struct MapPair {
  static constexpr int kParts = D > 4 ? 2 : 1, kPitch = 4 * kParts;
  V part[kParts];

  DNSD_INLINE V partner(int k) const {
    if constexpr (kParts == 2) return part[1 - k];
    else return shuffle<OtherHalf>(part[0], part[0]);
  }
};

// For each node, e^-2P and e^2Q.
template <class V, int D>
class Exponentials {
  using Pair = MapPair<V, D>;
  // Each of A and B must reach kPeak somewhere, and in one stalk kUsual at half of the nodes.
  static constexpr float kLimit = 20, kPeak = 0.25, kUsual = 1.0f / 16;
  static constexpr int kPairLanes = 2 * Pair::kPitch;

  struct Sizes {
    float peak[kPairLanes];  // NaN if there is one
    std::uint32_t usual[kPairLanes];
  };

 public:
  Exponentials(const AggregateProblem& problem, Threads threads) {
    const Index nodes = problem.by_sender.count, blocks = (nodes + kWalkBlock - 1) / kWalkBlock;
    Pair* tables = static_cast<Pair*>(scratch_.take_as_is(2 * nodes * sizeof(Pair)));
    receiver = tables, sender = tables + nodes;
    Sizes* sizes = take<Sizes>(scratch_, blocks);
    run_workers(threads, blocks, [&](BlockQueue& queue) {
      for (Index block; queue.take(block);)
        sizes[block] = fill(static_cast<const float*>(problem.raw), tables, nodes, block);
    });
    bool in_range = true, peaks[2] = {}, usual[2] = {};
    for (int lane = 0; lane < kPairLanes; ++lane) {
      Index count = 0;
      for (Index block = 0; block < blocks; ++block) {
        in_range &= sizes[block].peak[lane] < kLimit;
        peaks[lane / Pair::kPitch] |= sizes[block].peak[lane] >= kPeak;
        count += sizes[block].usual[lane];
      }
      usual[lane / Pair::kPitch] |= 2 * count >= nodes;
    }
    usable = in_range && peaks[0] && peaks[1] && usual[0] && usual[1];
  }

  bool usable;
  const Pair *receiver, *sender;

 private:
  static Sizes fill(const float* raw, Pair* tables, Index nodes, Index block) {
    using Magnitude = Bits<V>;  // as integers, magnitudes keep their order and NaN is the largest
    Magnitude peak[Pair::kParts] = {}, usual[Pair::kParts] = {};
    for (Index n = block * kWalkBlock, end = smaller(nodes, n + kWalkBlock); n < end; ++n)
#pragma GCC unroll 2
      for (int k = 0; k < Pair::kParts; ++k) {
        Magnitude largest{};
#pragma GCC unroll 2
        for (int side = 0; side < 2; ++side) {
          const V value = load_part(raw + (2 * n + side) * 2 * D, k);
          const Magnitude size = Magnitude(value) & 0x7fffffffu;
          largest = size > largest ? size : largest;
          const auto [power, p, q] = split_exponential(side ? value : -value);
          tables[side * nodes + n].part[k] = power + power * (2 * p / (q - p));
        }
        peak[k] = largest > peak[k] ? largest : peak[k];
        usual[k] -= Magnitude(V(largest) >= kUsual);  // true is -1
      }
    Sizes found;
    std::memcpy(found.peak, peak, sizeof peak);
    std::memcpy(found.usual, usual, sizeof usual);
    return found;
  }

  // From [2, D]. Spare lanes hold other values of the pair.
  static DNSD_INLINE V load_part(const float* pair, int k) {
    static_assert(D == 3 || D == 4 || D == 8);
    if constexpr (D == 3)
      return V{pair[0], pair[1], pair[2], pair[2], pair[3], pair[4], pair[5], pair[5]};
    else return load<V>(pair + 8 * k);
  }

  Scratch scratch_;
};

// Own chooses between own = 1, cross = -1 and own = 0, cross = 1. There are no edge weights.
template <class V, Walk S, class Shape, bool Own>
class FactoredKernel {
  static constexpr int D = Shape::d, F = Shape::f, C = D * F, kVectors = (C + 7) / 8;
  static constexpr int kAhead = 24;  // edges
  static constexpr bool kBySender = S == Walk::senders;
  using Pair = MapPair<V, D>;
  static constexpr int kParts = Pair::kParts;

 public:
  FactoredKernel(const WalkView<float, S>& view, const Exponentials<V, D>* tables)
      : view_(view),
        near_(kBySender ? tables->sender : tables->receiver),
        far_(kBySender ? tables->receiver : tables->sender) {}

  static Index far_pitch(Index) { return Pair::kPitch; }

  DNSD_INLINE void add(Index near, Index begin, Index end, Sums<float> sums) {
    const Pair mine = near_[near];
    const float *x = view_.x, *grad = view_.grad_out, *scale = view_.scale;
    const float* summed = S == Walk::forward ? x : grad;
    const float* far_states = kBySender ? grad : x;
    const float* near_state = (kBySender ? x : grad) + (S == Walk::forward ? 0 : near * C);
    const std::int32_t* other = view_.rows.other;
    const Index last = view_.edges - 1;
    const float near_scale = (Own ? -1 : 1) * view_.node_scale(near);
    Pair* const scattered = reinterpret_cast<Pair*>(far_sums);
    V state[kVectors] = {}, own_sum{}, own_dot{};
    Pair grad_raw{};
    if constexpr (Own && S == Walk::receivers) own_dot = stalk_dots(near_state, x + near * C);

    for (Index e = begin; e < end; ++e) {
      const Index ahead = other[smaller(e + kAhead, last)], far = other[e];
      __builtin_prefetch(far_ + ahead);
      view_.prefetch_lines(far_states + ahead * C, C);
      // It carries cross's sign.
      const float weight = scale ? near_scale * scale[far] : near_scale;
      const Pair theirs = far_[far];
      Pair top, bottom, maps;
#pragma GCC unroll 2
      for (int k = 0; k < kParts; ++k) {
        top.part[k] = kBySender ? mine.part[k] - theirs.part[k] : theirs.part[k] - mine.part[k];
        bottom.part[k] = mine.part[k] + theirs.part[k];
        maps.part[k] = top.part[k] / bottom.part[k];
      }
      const V a = maps.part[0];
      if constexpr (S == Walk::forward && !Own && kParts == 2)
        add_row(state, weight * (top.part[0] * top.part[1] / (bottom.part[0] * bottom.part[1])),
                x + far * C);
      else if constexpr (S != Walk::receivers)
        add_row(state, weight * (a * maps.partner(0)), summed + far * C);
      if constexpr (Own && !kBySender) own_sum -= weight * a * a;

      if constexpr (S != Walk::forward) {
        const V cross_dot = stalk_dots(near_state, far_states + far * C);
        if constexpr (Own && kBySender) own_dot = stalk_dots(grad + far * C, x + far * C);
        if (kBySender && !Own && scattered) __builtin_prefetch(scattered + ahead);
#pragma GCC unroll 2
        for (int k = 0; k < kParts; ++k) {
          V by_map = maps.partner(k) * cross_dot;
          if (Own && k == 0) by_map -= only_a(2 * a * own_dot);
          const V by_raw = (weight * tanh_slope(maps.part[k])) * by_map;
          grad_raw.part[k] += by_raw;
          if (kBySender && !Own && scattered) scattered[far].part[k] += by_raw;
        }
      }
    }

    if constexpr (Own && !kBySender) {
      if constexpr (kParts == 1) own_sum = shuffle<HalfTwice<0>>(own_sum, own_sum);
      add_row(state, own_sum, summed + near * C);
    }
    if constexpr (S != Walk::receivers || Own) {
#pragma GCC unroll 8
      for (int k = 0; k < kVectors; ++k) state[k] += load<V>(sums.state + offset(k));
#pragma GCC unroll 8
      for (int k = 0; k < kVectors; ++k) store(sums.state + offset(k), state[k]);
    }
    if constexpr (S != Walk::forward) {
      add_prefix<D>(sums.raw, grad_raw.part[0]);
      add_prefix<D>(sums.raw + D, grad_raw.partner(0));
    }
  }

  void flush() {}

  float* far_sums = nullptr;

 private:
  // A row's last vector overlaps the one before, so that no access needs a mask.
  static constexpr int offset(int k) { return 8 * k + 8 <= C ? 8 * k : C - 8; }

  // For each entry of a row's vector K, its stalk's lane within a half.
  template <int K>
  struct Stalks {
    static constexpr unsigned source(int lane, int, int) {
      return lane / 4 * 4 + (offset(K) + lane) / F % 4;
    }
  };

  // state += diag(factors) row. For d <= 4 both halves of `factors` hold them.
  template <int K = 0>
  static DNSD_INLINE void add_row(V* state, V factors, const float* row) {
    V half = factors;
    if constexpr (kParts == 2) half = shuffle<HalfTwice<offset(K) / F / 4>>(factors, factors);
    state[K] += shuffle<Stalks<K>>(half, half) * load<V>(row + offset(K));
    if constexpr (K + 1 < kVectors) add_row<K + 1>(state, factors, row);
  }

  // Lane s is the dot product of row s of u [D, F] and row s of v; for d <= 4, in both halves.
  static DNSD_INLINE V stalk_dots(const float* u, const float* v) {
    static_assert(F < 8 || F % 8 == 0);
    V sums[D];
#pragma GCC unroll 8
    for (int s = 0; s < D; ++s) {
      const int at = s * F + 8 <= C ? s * F : C - 8;
      sums[s] = load<V>(u + at) * load<V>(v + at);
#pragma GCC unroll 2
      for (int k = 8; k < F; k += 8) sums[s] += load<V>(u + at + k) * load<V>(v + at + k);
      if constexpr (F < 8) sums[s] = kLane - unsigned(s * F - at) < F ? sums[s] : V{};
    }
    if constexpr (kParts == 2) return sum_each<D>(sums);
    const V halves = sum_each<D, V, 4>(sums);
    return halves + shuffle<OtherHalf>(halves, halves);
  }

  static DNSD_INLINE V only_a(V v) { return kLane < Pair::kPitch ? v : V{}; }

  static constexpr Bits<V> kLane = {0, 1, 2, 3, 4, 5, 6, 7};
  const WalkView<float, S> view_;
  const Pair *const near_, *const far_;
};

}  // namespace dnsd::DNSD_ISA
