// `Blocks` for a pass over the nodes. Where a stalk fills a vector, a batch's states stay one after
// another as they lie in memory, which spares their transposes. Such a tile is as large as one with
// a node in each lane, and whatever treats all entries alike works on either.
#pragma once

#include "blocks.h"
#include "layout.h"

namespace dnsd::DNSD_ISA {

template <class V>
class NodeBlocks {
  using T = Scalar<V>;
  static constexpr int kWidth = kLanes<V>;

 public:
  // `states` is the layout of the arrays that it moves.
  NodeBlocks(Blocks<V> blocks, const Layout<V>& states)
      : size(blocks.size),
        blocks_(blocks),
        channels_(blocks.d * blocks.f),
        in_rows_(states.is_natural() && blocks.f >= kWidth) {}

  const Index size;

  void read(const NodeBatch<V>& nodes, V* tile, const void* array) const {
    if (!in_rows_) return nodes.read(tile, array, channels_);
    T* to = reinterpret_cast<T*>(tile);
    copy(to, nodes.rows_of(static_cast<const T*>(array), channels_), nodes.count * channels_);
    clear(to + nodes.count * channels_, (kWidth - nodes.count) * channels_);
  }

  void write(const NodeBatch<V>& nodes, void* array, const V* tile) const {
    if (!in_rows_) return nodes.write(array, tile, channels_);
    const T* from = reinterpret_cast<const T*>(tile);
    copy(nodes.rows_of(static_cast<T*>(array), channels_), from, nodes.count * channels_);
  }

  void stash(const NodeBatch<V>& nodes, void* array, const V* tile) const {
    if (in_rows_) write(nodes, array, tile);
    else nodes.stash(array, tile, channels_);
  }

  void unstash(const NodeBatch<V>& nodes, V* tile, const void* array) const {
    if (in_rows_) read(nodes, tile, array);
    else nodes.unstash(tile, array, channels_);
  }

  // out = m x, or += with Add. out must not be x.
  template <bool Add = false>
  void times(V* out, const V* m, const V* x, Lookahead& ahead) const {
    if (!in_rows_) return blocks_.template times<Add>(out, m, x);
    if (blocks_.are_matrices) multiply<Add>(numbers(out), numbers(m), numbers(x), ahead);
    else scale<Add>(numbers(out), numbers(m), numbers(x), ahead);
  }

  // Adds the gradient of m in m x, which is grad x^T.
  __attribute__((noinline)) void times_backward(V* grad_m, const V* grad, const V* x,
                                                Lookahead& ahead) const {
    if (!in_rows_) return blocks_.times_backward(grad_m, grad, x);
    const Index d = blocks_.d, f = blocks_.f, span = blocks_.are_matrices ? f : channels_ / size;
    const T *left = numbers(grad), *right = numbers(x);
    const Index rows = blocks_.are_matrices ? d : size, cycles = size / rows * (2 * span + 16);
    for (Index s = 0; s < rows; ++s, left += span) {
      ahead.advance(cycles);
      if (!blocks_.are_matrices) grad_m[s] += dots(left, right + s * span, span);
      else
        for (Index t = 0; t < d; ++t) grad_m[s * d + t] += dots(left, right + t * f, f);
    }
  }

 private:
  static T* numbers(V* tile) { return reinterpret_cast<T*>(tile); }
  static const T* numbers(const V* tile) { return reinterpret_cast<const T*>(tile); }

  // Calls body(k, keep) for the vectors of n numbers. Masked stores are slow, so the last vector
  // overlaps the one before; keep(v) is v without the lanes that were seen before.
  template <class Body>
  static DNSD_INLINE void over_whole_vectors(Index n, Body body) {
    Index k = 0;
    for (; k + kWidth <= n; k += kWidth) body(k, [](V v) DNSD_LAMBDA { return v; });
    if (k == n) return;
    V lanes;
    for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = T(lane);
    const auto is_new = lanes >= T(kWidth - (n - k));
    body(n - kWidth, [=](V v) DNSD_LAMBDA { return is_new ? v : V{}; });
  }

  template <bool Add>
  __attribute__((noinline)) void scale(T* out, const T* m, const T* x, Lookahead& ahead) const {
    const Index count = size, step = channels_, span = step / count;
    ahead.advance(2 * step);
    for (Index s = 0; s < count; ++s, out += span, x += span) {
      V factors[kWidth];
#pragma GCC unroll 16
      for (int lane = 0; lane < kWidth; ++lane) factors[lane] = splat<V>(m[s * kWidth + lane]);
      over_whole_vectors(span, [&](Index k, auto keep) DNSD_LAMBDA {
#pragma GCC unroll 16
        for (int lane = 0; lane < kWidth; ++lane, k += step) {
          const V term = factors[lane] * load<V>(x + k);
          store(out + k, Add ? load<V>(out + k) + keep(term) : term);
        }
      });
    }
  }

  template <bool Add, int Rows = 4>
  __attribute__((noinline)) void multiply(T* out, const T* m, const T* x, Lookahead& ahead,
                                          Index first = 0) const {
    const Index d = blocks_.d, f = blocks_.f;
    for (; first + Rows <= d; first += Rows)
      for (int lane = 0; lane < kWidth; ++lane) {
        ahead.advance(Rows * d * f / kWidth);
        const T *state = x + lane * d * f, *factors = m + first * d * kWidth + lane;
        T* rows = out + (lane * d + first) * f;
        over_whole_vectors(f, [&](Index k, auto keep) DNSD_LAMBDA {
          V sums[Rows] = {};
          for (Index t = 0; t < d; ++t) {
            const V values = load<V>(state + t * f + k);
#pragma GCC unroll 4
            for (int s = 0; s < Rows; ++s) sums[s] += factors[(s * d + t) * kWidth] * values;
          }
#pragma GCC unroll 4
          for (int s = 0; s < Rows; ++s)
            store(rows + s * f + k, Add ? load<V>(rows + s * f + k) + keep(sums[s]) : sums[s]);
        });
      }
    if constexpr (Rows > 1)
      if (first < d) multiply<Add, Rows - 1>(out, m, x, ahead, first);
  }

  // In each lane, the dot product of that node's n numbers from a and b on.
  DNSD_INLINE V dots(const T* a, const T* b, Index n) const {
    const Index step = channels_;
    V sums[kWidth] = {};
    over_whole_vectors(n, [&](Index k, auto keep) DNSD_LAMBDA {
#pragma GCC unroll 16
      for (int lane = 0; lane < kWidth; ++lane)
        sums[lane] += keep(load<V>(a + lane * step + k)) * load<V>(b + lane * step + k);
    });
    return sum_each<kWidth>(sums);
  }

  const Blocks<V> blocks_;
  const Index channels_;
  const bool in_rows_;
};

}  // namespace dnsd::DNSD_ISA
