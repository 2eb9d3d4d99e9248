// The sum over edges of w g A^T W Phi(y), for y = g (own * A X_i + cross * B X_j), the gate g and
// the stalks' weights W. Each lane takes an edge. Compiled once per instruction set.
#include <new>

#include "edge_functions.h"
#include "edge_maps.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
class FunctionKernel {
  using V = Vector<T>;

 public:
  explicit FunctionKernel(const WalkView<T>& view)
      : view_(view),
        stages_(*view.stages),
        d_(view.map.d),
        f_(view.f),
        channels_(d_ * f_),
        maths_(view.map),
        blocks_(maths_.with_states(f_)),
        has_network_(stages_.function == Function::network),
        depth_(has_network_ ? Network<V>::kDepth : 1),
        network_(stages_, has_network_ ? channels_ : 0, view.backward),
        next_(view),
        slots_(take_as_is<Slot>(scratch_, depth_)),
        result_(tile(channels_)),
        work_(tile(channels_)),
        by_stalk_(tile(d_)) {
    for (Index k = 0; k < depth_; ++k) new (slots_ + k) Slot(*this);
  }

  ~FunctionKernel() {
    for (Index k = depth_; k > 0;) slots_[--k].~Slot();
  }

  void run(Block<T> block) {
    if (view_.sums_states)
      for (const Piece<T>& piece : block) clear(piece.state, channels_);
    Index filled = 0;
    next_.each(block, [&] {
      slots_[filled].batch = next_;
      start(filled);
      if (++filled == depth_) finish(block, filled), filled = 0;
    });
    if (filled) finish(block, filled);
    for (Index k = 0; k < depth_; ++k) slots_[k].maps.end_block(block);
    if (has_network_ && block.shared_sums) network_.move_sums(slots_->maps.later_sums(block));
  }

 private:
  // A vector of edges between `start` and `finish`.
  struct Slot {
    explicit Slot(FunctionKernel& kernel)
        : batch(kernel.view_),
          maps(kernel.view_, kernel.maths_, kernel.view_.cross || kernel.view_.map.gated ? 2 : 1),
          x_i(kernel.tile(kernel.channels_)),
          x_j(kernel.tile(kernel.channels_)),
          y(kernel.tile(kernel.channels_)),
          incoming(kernel.tile(kernel.channels_)),
          turned(kernel.tile(kernel.channels_)),
          grad(kernel.tile(kernel.channels_)),
          stalk_weights(kernel.tile(kernel.d_)) {}

    EdgeBatch<V> batch;
    EdgeMaps<V> maps;
    V *x_i, *x_j, *y;
    V* incoming;  // the gradient of the receiver's sum
    V* turned;    // A times that
    V* grad;      // of Phi(y), and then of y
    V* stalk_weights;
    V weight;  // w g, and zero in the spare lanes
    Index positions[kLanes<V>];
  };

  V* tile(Index n) { return take<V>(scratch_, padded<V>(n)); }

  void read_states(V* to, const T* states, const EdgeBatch<V>& batch, bool of_senders) const {
    const bool is_near = of_senders == view_.sends;
    if (is_near && batch.is_one_row()) {
      const T* row = states + batch.near[0] * channels_;
      for (Index k = 0, n = channels_; k < n; ++k) to[k] = splat<V>(row[k]);
      return;
    }
    if (!is_near) batch.prefetch(states, channels_);
    gather(to, channels_, states, is_near ? batch.near : batch.far, channels_);
  }

  // to = the slot's weight times the stalks' weights times from.
  void weigh(V* to, const V* from, const Slot& slot) const {
    for (Index s = 0, f = f_; s < d_; ++s) {
      const V factor = stages_.stalk_weight ? slot.weight * slot.stalk_weights[s] : slot.weight;
      for (Index k = s * f; k < (s + 1) * f; ++k) to[k] = factor * from[k];
    }
  }

  // Up to Phi: y, and backwards the gradient of Phi(y).
  __attribute__((noinline)) void start(Index number) {
    Slot& slot = slots_[number];
    const EdgeBatch<V>& batch = slot.batch;
    EdgeMaps<V>& maps = slot.maps;
    maps.read(batch);
    maps.build(0);
    batch.positions(slot.positions);
    slot.weight = batch.used_lanes(batch.weight * maps.gate);
    if (stages_.stalk_weight)
      gather(slot.stalk_weights, d_, static_cast<const T*>(stages_.stalk_weight), slot.positions,
             d_);

    if (view_.cross) {
      maps.build(1);
      read_states(slot.x_j, view_.x, batch, true);
      blocks_.times(slot.y, maps.map(1), slot.x_j);
      if (view_.cross < 0) scale_all(slot.y, channels_, T(-1));
    } else {
      clear(slot.y, channels_);
    }
    if (view_.own) {
      read_states(slot.x_i, view_.x, batch, false);
      blocks_.template times<true>(slot.y, maps.map(0), slot.x_i);
    }
    if (view_.map.gated) scale_all(slot.y, channels_, maps.gate);
    if (has_network_) network_.put_input(number, slot.y);
    if (!view_.backward) return;

    read_states(slot.incoming, view_.grad, batch, false);
    blocks_.times(slot.turned, maps.map(0), slot.incoming);
    weigh(slot.grad, slot.turned, slot);
    if (has_network_) network_.put_grad(number, slot.grad);
  }

  __attribute__((noinline)) void finish(const Block<T>& block, Index filled) {
    if (has_network_) network_.forward();
    if (has_network_ && view_.backward) network_.backward(view_.sends ? filled : 0);
    for (Index number = 0; number < filled; ++number) {
      Slot& slot = slots_[number];
      const V* result = take_result(number);
      if (view_.backward) {
        backward(block, slot, result);
        continue;
      }
      weigh(result_, result, slot);
      blocks_.turned_times(work_, slot.maps.map(0), result_);
      slot.batch.add_to_states(work_);
    }
  }

  // Phi(y). Backwards it also turns the slot's gradient into y's.
  const V* take_result(Index number) {
    Slot& slot = slots_[number];
    if (stages_.function == Function::none) return slot.y;
    if (has_network_) {
      network_.take_output(number, result_);
      if (view_.backward) network_.take_grad(number, slot.grad);
      return result_;
    }
    V tau{};
    for (int lane = 0; lane < kLanes<V>; ++lane)
      tau[lane] = static_cast<const T*>(stages_.threshold)[slot.positions[lane]];
    const Threshold<V> threshold{d_, f_, stages_.function == Function::wave};
    const V by_tau = threshold.run(result_, slot.y, tau, view_.backward ? slot.grad : nullptr);
    for (int lane = 0; view_.sends && lane < slot.batch.count; ++lane)
      static_cast<T*>(stages_.grad_threshold)[slot.positions[lane]] = by_tau[lane];
    return result_;
  }

  // Returns the gradient of the slot's weight.
  V weights_backward(const Slot& slot, const V* result) const {
    if (!stages_.stalk_weight) return dot(slot.turned, result, channels_);
    for (Index s = 0; s < d_; ++s) by_stalk_[s] = dot(slot.turned + s * f_, result + s * f_, f_);
    if (view_.sends)
      scatter_add(static_cast<T*>(stages_.grad_stalk_weight), slot.positions, d_, slot.batch.count,
                  by_stalk_, d_, slot.weight);
    return dot(by_stalk_, slot.stalk_weights, d_);
  }

  void backward(const Block<T>& block, Slot& slot, const V* result) {
    const EdgeBatch<V>& batch = slot.batch;
    EdgeMaps<V>& maps = slot.maps;
    const V one = splat<V>(1);
    V by_log_gate{};
    if (stages_.stalk_weight || view_.map.gated || view_.grad_edge_weight) {
      const V by_weight = weights_backward(slot, result);
      if (view_.grad_edge_weight) batch.add_to_weights(maps.gate * by_weight);
      by_log_gate = slot.weight * by_weight;
    }
    if (view_.map.gated) {
      by_log_gate += dot(slot.grad, slot.y, channels_);
      scale_all(slot.grad, channels_, maps.gate);
    }

    weigh(work_, result, slot);
    clear(maps.grad(0), maths_.size);
    blocks_.times_backward(maps.grad(0), work_, slot.incoming);
    if (view_.own) {
      blocks_.times_backward(maps.grad(0), slot.grad, slot.x_i);
      // The gradient of X_i follows the tables' in the receiver's row.
      if (!view_.sends || block.far_sums) {
        blocks_.turned_times(work_, maps.map(0), slot.grad);
        batch.add(view_.sends ? nullptr : &Piece<T>::raw, block.far_sums, view_.pitch, work_,
                  padded<V>(channels_), one);
      }
    }
    if (view_.cross) {
      if (view_.cross < 0) scale_all(slot.grad, channels_, T(-1));
      clear(maps.grad(1), maths_.size);
      blocks_.times_backward(maps.grad(1), slot.grad, slot.x_j);
      if (view_.sends) {
        blocks_.turned_times(work_, maps.map(1), slot.grad);
        batch.add_to_states(work_);
      }
      maps.build_backward(1);
    }
    maps.build_backward(0);
    maps.add_gradients(batch, block, one, by_log_gate);
  }

  const WalkView<T>& view_;
  const Stages& stages_;
  const Index d_, f_, channels_;
  const SquareMaths<V> maths_;
  const Blocks<V> blocks_;
  const bool has_network_;
  const Index depth_;
  Network<V> network_;
  EdgeBatch<V> next_;
  Scratch scratch_;
  Slot* const slots_;
  V *const result_, *const work_, *const by_stalk_;
};

}  // namespace

template <class T>
void walk_function(const EdgeJob<T>& job, Threads threads) {
  run_walks<FunctionKernel<T>>(job, threads);
}

template void walk_function(const EdgeJob<float>&, Threads);
template void walk_function(const EdgeJob<double>&, Threads);

}  // namespace dnsd::DNSD_ISA
