// The sums over edges that are linear in the states, with an edge in each lane. Compiled once per
// instruction set.
//
// It builds the maps at the near and the far end, N and F, and the block N^T F. That is A^T B by
// receiver and its transpose by sender, so both passes apply it to the far state. With
// C = (near state) (far state)^T, the gradients of N and F are F C^T and N C.
#include "edge_maps.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
class MatrixKernel {
  using V = Vector<T>;

 public:
  explicit MatrixKernel(const WalkView<T>& view)
      : view_(view),
        batch_(view),
        maths_(view.map),
        d_(view.map.d),
        size_(maths_.size),
        has_one_map_(view.stages->ends != Ends::both),
        maps_(view, maths_, has_one_map_ || (view.sum == Sum::degree && !view.map.gated) ? 1 : 2) {
    const auto tile = [&](Index n) { return take<V>(scratch_, padded<V>(n)); };
    block_ = tile(size_);
    for (int k = 0; k < 2; ++k) {
      ends_[k] = {k, maps_.map(k), nullptr, maps_.grad(k)};
      if (view.root) ends_[k].factor = tile(size_), ends_[k].root = tile(size_);
    }
    if (!view.backward) return;
    grad_block_ = tile(size_), work_ = tile(size_);
    if (view.sum == Sum::cross) near_state_ = tile(view.stride), far_state_ = tile(view.stride);
  }

  void run(Block<T> block) {
    block_of_rows_ = block;
    if (view_.sums_states && !view_.accumulate)
      for (const Piece<T>& piece : block) clear(piece.state, view_.stride);
    batch_.each(block, [&] { run_batch(); });
    maps_.end_block(block);
  }

 private:
  // The receiver's end of the edges, or the sender's.
  struct End {
    int number;  // of its map
    V* factor;   // the map, or with a root the map times that
    V *root, *grad;
  };

  __attribute__((noinline)) void run_batch() {
    maps_.read(batch_);
    const V weight = batch_.weight * (maps_.gate * maps_.gate);
    if (view_.sum == Sum::degree) degree(weight);
    else if (view_.sum == Sum::weights) weights(weight);
    else if (has_one_map_) one_map(weight);
    else cross(weight);
  }

  void weights(V weight) {
    if (!view_.backward) {
      block_[0] = splat<V>(1);
      return batch_.add(&Piece<T>::state, nullptr, 0, block_, kLanes<V>, weight);
    }
    gather(grad_block_, 1, view_.grad, receivers(), view_.stride);
    add_gradients(weight, grad_block_[0] / 2);
  }

  void degree(V weight) {
    const End& end = ends_[0];
    const V* a = end.factor;
    maps_.build(0);
    if (!view_.backward) {
      maths_.turned_times(block_, a, a);
      return batch_.add(&Piece<T>::state, nullptr, 0, block_, view_.stride, weight);
    }
    gather(grad_block_, size_, view_.grad, receivers(), view_.stride);
    maths_.times(end.grad, a, grad_block_);
    const V by_weight = needs_by_weight() ? dot(end.grad, a, size_) / 2 : V{};
    maps_.build_backward(0);
    add_gradients(weight, by_weight);
  }

  // The other end's map is I, so the block is this one or its transpose.
  void one_map(V weight) {
    const bool is_far = (view_.stages->ends == Ends::receiver) == view_.sends;
    maps_.build(0);
    maths_.assign(block_, maps_.map(0), is_far);
    scale_all(block_, size_, weight);
    if (view_.sums_states) apply();
    if (!view_.backward) return;
    block_backward();
    maths_.assign(maps_.grad(0), grad_block_, is_far);
    const V by_weight = needs_by_weight() ? dot(maps_.grad(0), maps_.map(0), size_) : V{};
    maps_.build_backward(0);
    add_gradients(weight, by_weight);
  }

  void cross(V weight) {
    const End &near = ends_[view_.sends], &far = ends_[!view_.sends];
    const Index size = size_;
    maps_.build(0), maps_.build(1);
    if (view_.root) normalise(near, batch_.near), normalise(far, batch_.far);
    if (view_.sums_states || view_.root) {
      maths_.turned_times(block_, far.factor, near.factor);
      scale_all(block_, size, weight);
    }

    if (view_.backward) block_backward();
    for (Index k = 0; view_.root && k < size; ++k) {
      const V clamped = clamp(block_[k], 1);
      if (view_.backward) grad_block_[k] = clamped == block_[k] ? grad_block_[k] : V{};
      block_[k] = clamped;
    }
    if (view_.sums_states) apply();
    if (!view_.backward) return;

    maths_.times(near.grad, far.factor, grad_block_);
    maths_.times_turned(far.grad, near.factor, grad_block_);
    const V by_weight = needs_by_weight() ? dot(near.grad, near.factor, size) : V{};
    if (view_.root) {
      root_backward(near, &Piece<T>::raw, nullptr, weight);
      root_backward(far, nullptr, block_of_rows_.far_sums, weight);
    }
    maps_.build_backward(0), maps_.build_backward(1);
    add_gradients(weight, by_weight);
  }

  void apply() const {
    if (maths_.is_diagonal) batch_.apply_diagonals(block_);
    else batch_.apply(block_);
  }

  // grad_block_ = the transpose of C, as block_ is that of N^T F; summed over the job's pairs.
  void block_backward() {
    if (maths_.is_diagonal) return batch_.stalk_products(grad_block_);
    const Index f = view_.f, stride = view_.stride;
    for (Index pair = 0; pair < view_.pairs; ++pair) {
      const T *near_states = view_.near_states + pair * view_.pair_step,
              *far_states = view_.far_states + pair * view_.pair_step;
      if (pair > 0) batch_.prefetch(far_states, stride);
      gather(far_state_, stride, far_states, batch_.far, stride);
      const auto far_state = row_major(far_state_, f);
      if (batch_.is_one_row()) {
        const auto near_state = transposed(near_states + batch_.near[0] * stride, f);
        blocked_product(grad_block_, far_state, near_state, d_, d_, f, pair > 0, nullptr);
      } else {
        gather(near_state_, stride, near_states, batch_.near, stride);
        const auto near_state = transposed(near_state_, f);
        blocked_product(grad_block_, far_state, near_state, d_, d_, f, pair > 0, nullptr);
      }
    }
  }

  void normalise(const End& end, const Index* nodes) {
    gather(end.root, size_, view_.root, nodes, size_);
    maths_.times(end.factor, maps_.map(end.number), end.root);
  }

  // Leaves the map's gradient in place of its factor's. Where the far end's sums are not scattered,
  // the other walk adds them.
  void root_backward(const End& end, T* Piece<T>::* near_sums, T* far_sums, V weight) {
    maths_.turned_times(work_, maps_.map(end.number), end.grad);
    batch_.add(near_sums, far_sums, view_.pitch, work_, padded<V>(size_), weight);
    maths_.times(work_, end.grad, end.root);
    copy(end.grad, work_, size_);
  }

  const Index* receivers() const { return view_.sends ? batch_.far : batch_.near; }
  bool needs_by_weight() const { return view_.map.gated || view_.grad_edge_weight; }

  // Everything is linear in the edge's weight, which is applied as the sums are written.
  void add_gradients(V weight, V by_weight) {
    if (view_.grad_edge_weight) batch_.add_to_weights(maps_.gate * maps_.gate * by_weight);
    maps_.add_gradients(batch_, block_of_rows_, weight, 2 * by_weight);
  }

  const WalkView<T>& view_;
  EdgeBatch<V> batch_;
  const SquareMaths<V> maths_;
  const Index d_, size_;
  const bool has_one_map_;
  EdgeMaps<V> maps_;
  Scratch scratch_;
  End ends_[2];
  V* block_;
  V *grad_block_ = nullptr, *work_ = nullptr;
  V *near_state_ = nullptr, *far_state_ = nullptr;
  Block<T> block_of_rows_;
};

}  // namespace

template <class T>
void walk_matrix(const EdgeJob<T>& job, Threads threads) {
  run_walks<MatrixKernel<T>>(job, threads);
}

template void walk_matrix(const EdgeJob<float>&, Threads);
template void walk_matrix(const EdgeJob<double>&, Threads);

}  // namespace dnsd::DNSD_ISA
