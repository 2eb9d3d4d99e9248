// The sums over edges for d x d maps. Compiled once per instruction set.
//
// With an edge in each lane it builds the maps at the near and the far end, N and F, and the block
// N^T F. That is A^T B by receiver and its transpose by sender, so both passes apply it to the far
// state. With C = (near state) (far state)^T, the gradients of N and F are F C^T and N C.
#include "edge_features.h"
#include "small_maps.h"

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
        width_(view.map.width),
        given_(view.map.family == Family::given),
        raws_(view.sum == Sum::degree && !view.map.gated ? width_ : 2 * width_),
        features_(view, raws_) {
    const auto tile = [&](Index n) { return take<V>(scratch_, padded<V>(n)); };
    const Index size = d_ * d_;
    raw_ = tile(2 * width_), block_ = tile(size);
    if (view.backward) grad_raw_ = tile(2 * width_);
    const bool in_place = view.map.family == Family::full;
    for (int k = 0; k < 2; ++k) {
      V* raw = raw_ + k * width_;
      V* map = in_place ? raw : tile(size);
      ends_[k] = {{raw, map, tile(map_work(d_)), view.factored}, map, nullptr, nullptr};
      if (view.root) ends_[k].factor = tile(size), ends_[k].root = tile(size);
      if (view.backward) ends_[k].grad = in_place ? grad_raw_ + k * width_ : tile(size);
    }
    if (!view.backward) return;
    grad_block_ = tile(size), work_ = tile(size);
    if (view.sum == Sum::cross) near_state_ = tile(view.stride), far_state_ = tile(view.stride);
  }

  void run(Block<T> block) {
    far_sums_ = block.far_sums;
    if (view_.sums_states && !view_.accumulate)
      for (const Piece<T>& piece : block) clear(piece.state, view_.stride);
    batch_.each(block, [&] { run_batch(); });
    if (block.linear_sums) features_.end_block(block.linear_sums);
  }

 private:
  // The receiver's end of the edges, or the sender's.
  struct End {
    MapTiles<V> tiles;
    V* factor;  // the map, or with a root the map times that
    V *root, *grad;
  };

  __attribute__((noinline)) void run_batch() {
    read_raw();
    const V weight = batch_.weight * gate_;
    if (view_.sum == Sum::cross) cross(weight);
    else if (view_.sum == Sum::degree) degree(weight);
    else weights(weight);
  }

  void read_raw() {
    if (given_) {
      batch_.positions(positions_);
      gather(raw_, raws_, view_.p, positions_, 2 * width_);
    } else {
      batch_.read_tables(raw_, padded<V>(raws_));
      if (view_.edge_dim) features_.add_terms(batch_, raw_);
    }
    if (!view_.map.gated) return;
    for (Index k = width_ - 1; k < 2 * width_; k += width_) raw_[k] = sigmoid(raw_[k]);
    gate_ = raw_[width_ - 1] * raw_[2 * width_ - 1];
    gate_ *= gate_;
  }

  void build(const End& end) { maths_.build(view_.map, end.tiles); }

  void build_backward(const End& end) {
    maths_.build_backward(view_.map, end.tiles, end.grad, grad_raw_ + (end.tiles.raw - raw_));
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
    build(end);
    if (!view_.backward) {
      maths_.turned_times(block_, a, a);
      return batch_.add(&Piece<T>::state, nullptr, 0, block_, view_.stride, weight);
    }
    gather(grad_block_, d_ * d_, view_.grad, receivers(), view_.stride);
    maths_.times(end.grad, a, grad_block_);
    const V by_weight = needs_by_weight() ? dot(end.grad, a, d_ * d_) / 2 : V{};
    build_backward(end);
    add_gradients(weight, by_weight);
  }

  void cross(V weight) {
    const End &near = ends_[view_.sends], &far = ends_[!view_.sends];
    const Index size = d_ * d_, f = view_.f;
    build(near), build(far);
    if (view_.root) normalise(near, batch_.near), normalise(far, batch_.far);
    if (view_.sums_states || view_.root) {
      maths_.turned_times(block_, far.factor, near.factor);
      for (Index k = 0; k < size; ++k) block_[k] *= weight;
    }

    if (view_.backward) {  // the transpose of C, as block_ is that of N^T F
      gather(far_state_, view_.stride, view_.far_states, batch_.far, view_.stride);
      const auto far_state = row_major(far_state_, f);
      if (batch_.is_one_row()) {
        const T* row = view_.near_states + batch_.near[0] * view_.stride;
        product(grad_block_, far_state, transposed(row, f), d_, d_, f);
      } else {
        gather(near_state_, view_.stride, view_.near_states, batch_.near, view_.stride);
        product(grad_block_, far_state, transposed(near_state_, f), d_, d_, f);
      }
    }
    for (Index k = 0; view_.root && k < size; ++k) {
      const V clamped = clamp(block_[k], 1);
      if (view_.backward) grad_block_[k] = clamped == block_[k] ? grad_block_[k] : V{};
      block_[k] = clamped;
    }
    if (view_.sums_states) batch_.apply(block_);
    if (!view_.backward) return;

    maths_.times(near.grad, far.factor, grad_block_);
    maths_.times_turned(far.grad, near.factor, grad_block_);
    const V by_weight = needs_by_weight() ? dot(near.grad, near.factor, size) : V{};
    if (view_.root) {
      root_backward(near, &Piece<T>::raw, nullptr, weight);
      root_backward(far, nullptr, far_sums_, weight);
    }
    build_backward(near), build_backward(far);
    add_gradients(weight, by_weight);
  }

  void normalise(const End& end, const Index* nodes) {
    gather(end.root, d_ * d_, view_.root, nodes, d_ * d_);
    maths_.times(end.factor, end.tiles.map, end.root);
  }

  // Leaves the map's gradient in place of its factor's. Where the far end's sums are not scattered,
  // the other walk adds them.
  void root_backward(const End& end, T* Piece<T>::* near_sums, T* far_sums, V weight) {
    maths_.turned_times(work_, end.tiles.map, end.grad);
    batch_.add(near_sums, far_sums, view_.pitch, work_, padded<V>(d_ * d_), weight);
    maths_.times(work_, end.grad, end.root);
    copy(end.grad, work_, d_ * d_);
  }

  const Index* receivers() const { return view_.sends ? batch_.far : batch_.near; }
  bool needs_by_weight() const { return view_.map.gated || view_.grad_edge_weight; }

  // Everything is linear in the edge's weight, which is applied as the sums are written.
  void add_gradients(V weight, V by_weight) {
    for (Index k = width_ - 1; view_.map.gated && k < 2 * width_; k += width_)
      grad_raw_[k] = 2 * (1 - raw_[k]) * by_weight;
    if (view_.grad_edge_weight) batch_.add_to_weights(gate_ * by_weight);
    if (view_.edge_dim && view_.sends) features_.backward(batch_, grad_raw_, weight);
    if (given_)
      scatter_add(view_.grad_p, positions_, 2 * width_, batch_.count, grad_raw_, raws_, weight);
    else batch_.add(&Piece<T>::raw, far_sums_, 0, grad_raw_, padded<V>(raws_), weight);
  }

  const WalkView<T>& view_;
  EdgeBatch<V> batch_;
  const SquareMaths<V> maths_;
  const Index d_, width_;
  const bool given_;
  const Index raws_;  // of an edge's two maps, those that the sum depends on
  BatchFeatures<V> features_;
  Scratch scratch_;
  End ends_[2];
  V *raw_, *block_;
  V *grad_raw_ = nullptr, *grad_block_ = nullptr, *work_ = nullptr;
  V *near_state_ = nullptr, *far_state_ = nullptr;
  V gate_ = splat<V>(1);
  T* far_sums_ = nullptr;
  Index positions_[kLanes<V>];
};

}  // namespace

template <class T>
void walk_matrix(const EdgeJob<T>& job, Threads threads) {
  run_walks<MatrixKernel<T>>(job, threads);
}

template void walk_matrix(const EdgeJob<float>&, Threads);
template void walk_matrix(const EdgeJob<double>&, Threads);

}  // namespace dnsd::DNSD_ISA
