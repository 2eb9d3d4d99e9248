// The stages from the nodes' tables to the maps of a batch of edges, and back: the sum of the two
// ends' rows, the edge's features or type, the hidden layer or the draw, the gates and the family.
#pragma once

#include "edge_draws.h"
#include "edge_features.h"
#include "square_maths.h"

namespace dnsd::DNSD_ISA {

template <class V>
class EdgeMaps {
  using T = Scalar<V>;
  // The hidden weight's gradient is summed for this many maps at once, or it would be bound by the
  // loads and stores of its sums.
  static constexpr Index kHeld = 8;

 public:
  // It reads the raw values of A alone if `count` is 1.
  EdgeMaps(const WalkView<T>& view, const SquareMaths<V>& maths, Index count)
      : view_(view),
        stages_(*view.stages),
        maths_(maths),
        count_(count),
        width_(view.map.width),
        hidden_(stages_.hidden),
        table_width_(table_width(view.map, stages_)),
        given_(view.map.family == Family::given),
        drawn_(stages_.draw_seed),
        read_(given_ ? count * width_ : (drawn_ ? 2 : count) * table_width_),
        features_(view, read_),
        draws_(stages_, width_, count) {
    table_ = raw_ = tile(2 * width_);
    if (view.backward) grad_table_ = grad_raw_ = tile(2 * width_);
    if (hidden_ || drawn_) {
      table_ = tile(2 * table_width_);
      if (view.backward) grad_table_ = tile(2 * table_width_);
    }
    if (hidden_ && view.backward) {
      held_grads_ = tile(kHeld * width_), held_units_ = tile(kHeld * hidden_);
      hidden_sums_ = tile(width_ * (hidden_ + 1));
    }
    for (int k = 0; k < 2; ++k) {
      V* raw = raw_ + k * width_;
      tiles_[k] = {raw, maths.in_place ? raw : tile(maths.size),
                   maths.in_place ? nullptr : tile(map_work(view.map.d)),
                   view.factored || stages_.skips_tanh, !stages_.skips_tanh};
      if (view.backward) grads_[k] = maths.in_place ? grad_raw_ + k * width_ : tile(maths.size);
    }
  }

  // The product of the two gates, or 1.
  V gate = splat<V>(1);

  // Map 0 is A, and map 1 is B.
  V* map(int k) const { return tiles_[k].map; }
  V* grad(int k) const { return grads_[k]; }

  DNSD_INLINE void read(const EdgeBatch<V>& batch) {
    if (given_) {
      batch.positions(positions_);
      return gather(raw_, read_, view_.given, positions_, view_.given_pitch());
    }
    batch.read_tables(table_, padded<V>(read_));
    if (view_.edge_dim) features_.add_terms(batch, table_);
    if (hidden_ && width_) run_hidden_layer();
    if (drawn_) draws_.draw(batch, raw_, table_);
    if (!view_.map.gated) return;
    for (Index k = width_ - 1; k < 2 * width_; k += width_) raw_[k] = sigmoid(raw_[k]);
    gate = raw_[width_ - 1] * raw_[2 * width_ - 1];
  }

  void build(int k) const { maths_.build(view_.map, tiles_[k]); }

  // From grad(k), which it may overwrite.
  void build_backward(int k) const {
    maths_.build_backward(view_.map, tiles_[k], grads_[k], grad_raw_ + k * width_);
  }

  // After build_backward. Everything is multiplied by `factor` as it is added to the sums.
  // by_log_gate is the gradient of the gate's logarithm.
  DNSD_INLINE void add_gradients(const EdgeBatch<V>& batch, const Block<T>& block, V factor,
                                 V by_log_gate) {
    if (given_) {
      if (view_.sends && view_.grad_given)
        scatter_add(view_.grad_given, positions_, view_.given_pitch(), batch.count, grad_raw_,
                    read_, factor);
      return;
    }
    for (Index k = width_ - 1; view_.map.gated && k < 2 * width_; k += width_)
      grad_raw_[k] = (1 - raw_[k]) * by_log_gate;
    if (hidden_ && width_) hidden_layer_backward(batch.used_lanes(factor));
    if (drawn_) draws_.backward(grad_table_, table_, grad_raw_);
    if (view_.edge_dim && view_.sends) features_.backward(batch, grad_table_, factor);
    T* const type_sums = view_.types && view_.sends ? view_.type_sums(block.shared_sums) : nullptr;
    batch.add(&Piece<T>::raw, block.far_sums, 0, grad_table_, padded<V>(read_), factor, type_sums);
  }

  // Adds what it has summed for each lane to the block's sums.
  void end_block(const Block<T>& block) {
    if (!block.shared_sums) return;
    features_.end_block(block.shared_sums);
    if (!hidden_) return;
    add_held();
    const Index size = width_ * (hidden_ + 1);
    add_lanes(view_.stage_sums(block.shared_sums), hidden_sums_, size);
    clear(hidden_sums_, size);
  }

  // Where the sums of the later stages' parameters start.
  T* later_sums(const Block<T>& block) const {
    return view_.stage_sums(block.shared_sums) + (hidden_ ? width_ * (hidden_ + 1) : 0);
  }

 private:
  V* tile(Index n) { return take<V>(scratch_, padded<V>(n)); }

  __attribute__((noinline)) void run_hidden_layer() const {
    const T *weight = static_cast<const T*>(stages_.hidden_weight),
            *bias = static_cast<const T*>(stages_.hidden_bias);
    V *units = table_, *raw = raw_;
    const Index width = width_;
    for (Index k = 0, n = read_; k < n; ++k) units[k] = units[k] < 0 ? V{} : units[k];
    for (Index map = 0; map < count_; ++map)
      for (Index k = 0; k < width; ++k) raw[map * width + k] = splat<V>(bias[k]);
    product<true>(raw, row_major(units, hidden_), transposed(weight, hidden_), count_, width,
                  hidden_);
  }

  __attribute__((noinline)) void hidden_layer_backward(V factor) {
    const T* weight = static_cast<const T*>(stages_.hidden_weight);
    const V *units = table_, *grad_raw = grad_raw_;
    V* grad_units = grad_table_;
    const Index width = width_;
    product(grad_units, row_major(grad_raw, width), row_major(weight, hidden_), count_, hidden_,
            width);
    for (Index k = 0, n = read_; k < n; ++k) grad_units[k] = units[k] <= 0 ? V{} : grad_units[k];
    if (!view_.sends) return;
    V* bias_sums = hidden_sums_ + width * hidden_;
    V* weighted = held_grads_ + held_ * width;
    for (Index at = 0, end = count_ * width; at < end; at += width)
      for (Index k = 0; k < width; ++k)
        bias_sums[k] += weighted[at + k] = factor * grad_raw[at + k];
    copy(held_units_ + held_ * hidden_, units, read_);
    if ((held_ += count_) == kHeld) add_held();
  }

  void add_held() {
    if (held_ > 0)
      product<true>(hidden_sums_, transposed(held_grads_, width_), row_major(held_units_, hidden_),
                    width_, hidden_, held_);
    held_ = 0;
  }

  const WalkView<T>& view_;
  const Stages& stages_;
  const SquareMaths<V>& maths_;
  const Index count_, width_, hidden_;
  const Index table_width_;  // a node's values for one map
  const bool given_, drawn_;
  const Index read_;  // the values that it reads of an edge, for all maps
  BatchFeatures<V> features_;
  EdgeDraws<V> draws_;
  Scratch scratch_;
  MapTiles<V> tiles_[2];
  V* grads_[2] = {};
  V *table_, *raw_;  // before and after the hidden layer or the draw
  V *grad_table_ = nullptr, *grad_raw_ = nullptr;
  V *hidden_sums_ = nullptr;
  V *held_grads_ = nullptr, *held_units_ = nullptr;
  Index held_ = 0;
  Index positions_[kLanes<V>];
};

}  // namespace dnsd::DNSD_ISA
