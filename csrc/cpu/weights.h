// A layer's linear parts in a pass over the nodes, and the sums of their gradients.
#pragma once

#include "matrix.h"
#include "nodes.h"

namespace dnsd::DNSD_ISA {

// sums [m, n] += the sum, over the first `count` lanes, of tile [m] times that lane's row [n].
// Sums for each lane would be a vector for each weight, and fall out of the cache.
template <class V>
void add_outer(Scalar<V>* sums, const V* tile, Index m, const Scalar<V>* rows, Index n,
               Index stride, int count, Lookahead& ahead);

// Linear [x_i ; x_j] = P_i + Q_j. Its weight [width, 2 * inputs] is read as [2 * width, inputs], so
// entry 2k of the result is P's k and the next is Q's. Its parameters are weight, then bias.
template <class V>
struct Projection {
  using T = Scalar<V>;
  const T *weight, *bias;  // the bias may be null
  Index width, inputs;

  Index parameters() const { return 2 * width * inputs + (bias ? width : 0); }

  void apply(const NodeBatch<V>& nodes, V* raw, const V* x) const {
    product(raw, row_major(x, inputs), transposed(weight, inputs), 1, 2 * width, inputs,
            nodes.ahead);
    for (Index k = 0; bias && k < width; ++k) raw[2 * k] += bias[k];
  }

  V* bias_sums(NodeWorker<V>& worker) const {
    return bias ? worker.lane_sums(2 * width * inputs, width) : nullptr;
  }

  // Adds to grad_x and to the sums. x is the whole array [nodes, inputs].
  void backward(const NodeBatch<V>& nodes, const void* x, const V* grad_raw, V* grad_x, T* sums,
                V* bias_sums) const {
    if (width == 0) return;
    const T* rows = nodes.rows_of(static_cast<const T*>(x), inputs);
    product<true>(grad_x, row_major(grad_raw, 2 * width), row_major(weight, inputs), 1, inputs,
                  2 * width, nodes.ahead);
    add_outer(sums, grad_raw, 2 * width, rows, inputs, inputs, nodes.count, *nodes.ahead);
    for (Index k = 0; bias && k < width; ++k) bias_sums[k] += grad_raw[2 * k];
  }
};

// W1 X W2 for a state X [d, f], in two steps. Its parameters are W1, then W2, and come first.
template <class V>
class Mixer {
  using T = Scalar<V>;
  static constexpr Index kWide = 24;  // from this f on, W2's gradient is summed by add_outer

 public:
  Mixer(NodeWorker<V>& worker, const void* w1, const void* w2, Index d, Index f, bool backward)
      : worker_(worker),
        w1_(static_cast<const T*>(w1)),
        w2_(static_cast<const T*>(w2)),
        d_(d),
        f_(f) {
    if (!backward) return;
    sums_ = worker.lane_sums(0, d * d + (f < kWide ? f * f : 0));
    if (f >= kWide) rows_ = reinterpret_cast<T*>(worker.tile(d * f));
  }

  void mix_stalks(V* out, const V* x) const {
    product(out, row_major(w1_, d_), row_major(x, f_), d_, f_, d_, &worker_.ahead);
  }

  void mix_features(V* out, const V* x) const {
    product(out, row_major(x, f_), row_major(w2_, f_), d_, f_, f_, &worker_.ahead);
  }

  // grad_x may be x.
  void stalks_backward(V* grad_x, const V* x, const V* grad) const {
    product<true>(sums_, row_major(grad, f_), transposed(x, f_), d_, d_, f_, &worker_.ahead);
    product(grad_x, transposed(w1_, d_), row_major(grad, f_), d_, f_, d_, &worker_.ahead);
  }

  void features_backward(V* grad_x, const V* x, const V* grad) const {
    if (rows_) {
      Lookahead unused;
      NodeBatch<V>{0, kLanes<V>, &unused}.write(rows_, grad, d_ * f_);
      for (Index at = 0; at < d_ * f_; at += f_)
        add_outer(worker_.sums() + d_ * d_, x + at, f_, rows_ + at, f_, d_ * f_, kLanes<V>,
                  worker_.ahead);
    } else {
      product<true>(sums_ + d_ * d_, transposed(x, f_), row_major(grad, f_), f_, f_, d_,
                    &worker_.ahead);
    }
    product(grad_x, row_major(grad, f_), transposed(w2_, f_), d_, f_, f_, &worker_.ahead);
  }

 private:
  NodeWorker<V>& worker_;
  const T *const w1_, *const w2_;
  const Index d_, f_;
  V* sums_ = nullptr;
  T* rows_ = nullptr;
};

}  // namespace dnsd::DNSD_ISA
