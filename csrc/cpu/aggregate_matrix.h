// The aggregate for d x d maps. Each lane takes one edge, and a batch runs on from one row into the
// next, so short rows fill the vectors as well as long ones.
#pragma once

#include "elementary.h"
#include "maps.h"
#include "shape.h"
#include "walk.h"
#include "tile.h"

namespace dnsd::DNSD_ISA {

// A fixed Shape also promises the family `full`.
template <class T, Walk S, class Shape>
class MatrixKernel {
  using V = Vector<T>;
  static constexpr int kWidth = kLanes<V>;

 public:
  explicit MatrixKernel(const WalkView<T, S>& view)
      : view_(view), d_{view.map.d}, f_{view.f}, c_{view.channels}, width_{view.map.width} {
    const auto tile = [&](Index n) { return take<V>(scratch_, n); };
    V* raw = tile(2 * width_);
    a_ = {raw, tile(d_ * d_), tile(map_work(d_))};
    b_ = {raw + width_, tile(d_ * d_), tile(map_work(d_))};
    x_sender_ = tile(view.channels);
    x_receiver_ = tile(view.channels);
    delta_ = tile(view.channels);
    result_ = tile(view.channels);
    grad_ = tile(view.channels);
    grad_map_ = tile(d_ * d_);
    grad_raw_ = tile(2 * width_);
    T* discard = take<T>(scratch_, larger(view.channels, 2 * width_));
    discard_ = {discard, discard};
  }

  static Index far_pitch(Index width) { return width; }

  void add(Index near, Index begin, Index end, Sums<T> sums) {
    for (Index e = begin; e < end; ++e) {
      if (!view_.given) view_.prefetch_raw(e + kWidth, width_);
      view_.prefetch_state(e + kWidth, c_);
      if (far_sums) view_.prefetch_lines(far_sums + view_.far_node(e) * 2 * width_, 2 * width_);
      push(near, e, sums);
      if (pending_ == kWidth) run(kWidth);
    }
  }

  // Spare lanes repeat the first edge and write to a row that nobody reads.
  void flush() {
    const int count = pending_;
    if (count == 0) return;
    while (pending_ < kWidth) push(near_[0], edge_[0], discard_);
    run(count);
  }

  T* far_sums = nullptr;

 private:
  template <bool Add = false, class A, class B>
  DNSD_INLINE static void product(V* c, Matrix<A> a, Matrix<B> b, Index m, Index n, Index k) {
    shaped_product<Shape, Add>(c, a, b, m, n, k);
  }

  template <class Visitor>
  DNSD_INLINE void with_map(Visitor visit) const {
    if constexpr (Shape::d != 0) visit(Full{});
    else with_family(view_.map.family, visit);
  }

  DNSD_INLINE void push(Index near, Index e, Sums<T> sums) {
    const int lane = pending_++;
    near_[lane] = near;
    far_[lane] = view_.rows.other[e];
    edge_[lane] = e;
    scale_[lane] = view_.node_scale(near) * view_.node_scale(far_[lane]);
    weight_[lane] = view_.weighted(scale_[lane], e);
    state_sums_[lane] = sums.state;
    raw_sums_[lane] = sums.raw;
  }

  void run(int count) {
    pending_ = 0;
    one_row_ = count == kWidth && near_[0] == near_[kWidth - 1];
    build_maps();
    build_delta();
    const V weight = load<V>(weight_) * gate_;
    if constexpr (S == Walk::forward) {
      product(result_, transposed(a_.map, d_), row_major(delta_, f_), d_, f_, d_);
      add_to(state_sums_, result_, c_, weight);
    } else {
      pull_back(weight, count);
    }
  }

  void build_maps() {
    const Index n = raws_used();
    if (view_.given) {
      Index edges[kWidth];
      for (int lane = 0; lane < kWidth; ++lane) edges[lane] = view_.rows.edge[edge_[lane]];
      gather(a_.raw, n, view_.far_raw, edges, 2 * width_);
    } else {
      gather(a_.raw, n, view_.far_raw, far_, view_.raw_stride);
      gather_near<true>(a_.raw, n, view_.near_raw, view_.raw_stride);
    }
    if (view_.map.gated) {
      for (Index k = width_ - 1; k < n; k += width_) a_.raw[k] = sigmoid(a_.raw[k]);
      gate_ = a_.raw[width_ - 1] * b_.raw[width_ - 1];
      gate_ *= gate_;
    }
    with_map([&](auto family) {
      family.build(view_.map, a_);
      if (view_.cross != 0) family.build(view_.map, b_);
    });
  }

  // delta = own * A X_i + B (cross * X_j)
  void build_delta() {
    if (view_.cross != 0) {
      gather_end(x_sender_, view_.x, S == Walk::senders);
      if (view_.cross < 0)
        for (Index k = 0; k < c_; ++k) x_sender_[k] = -x_sender_[k];
      product(delta_, row_major(b_.map, d_), row_major(x_sender_, f_), d_, f_, d_);
    }
    if (view_.own) {
      gather_end(x_receiver_, view_.x, S != Walk::senders);
      const auto a = row_major(a_.map, d_), x = row_major(x_receiver_, f_);
      if (view_.cross != 0) product<true>(delta_, a, x, d_, f_, d_);
      else product(delta_, a, x, d_, f_, d_);
    }
  }

  // Everything is linear in the edge's weight, which is applied as the sums are written.
  void pull_back(V weight, int count) {
    gather_end(grad_, view_.grad_out, S != Walk::senders);
    product(result_, row_major(a_.map, d_), row_major(grad_, f_), d_, f_, d_);
    const auto grad_delta = row_major(result_, f_);

    if (!view_.given || S == Walk::senders) pull_to_raw(weight, count);

    constexpr bool by_sender = S == Walk::senders;
    if (by_sender ? view_.cross != 0 : view_.own) {
      V* grad_x = grad_;
      product(grad_x, transposed(by_sender ? b_.map : a_.map, d_), grad_delta, d_, f_, d_);
      add_to(state_sums_, grad_x, c_, by_sender ? view_.cross * weight : weight);
    }
  }

  void pull_to_raw(V weight, int count) {
    const auto grad_delta = row_major(result_, f_);
    with_map([&](auto family) {
      product(grad_map_, row_major(delta_, f_), transposed(grad_, f_), d_, d_, f_);
      if (view_.own) product<true>(grad_map_, grad_delta, transposed(x_receiver_, f_), d_, d_, f_);
      family.pull(view_.map, a_, grad_map_, grad_raw_);
      if (view_.cross == 0) return;
      product(grad_map_, grad_delta, transposed(x_sender_, f_), d_, d_, f_);
      family.pull(view_.map, b_, grad_map_, grad_raw_ + width_);
    });

    if (view_.map.gated || view_.grad_edge_weight) {
      const V by_weight = dot(result_, delta_, c_);
      if (view_.map.gated)
        for (Index k = width_ - 1; k < 2 * width_; k += width_)
          grad_raw_[k] = 2 * (1 - a_.raw[k]) * by_weight;
      T lanes[kWidth];
      store(lanes, load<V>(scale_) * gate_ * by_weight);
      for (int lane = 0; view_.grad_edge_weight && lane < count; ++lane)
        view_.grad_edge_weight[view_.rows.edge[edge_[lane]]] = lanes[lane];
    }

    T* rows[kWidth];
    for (int lane = 0; lane < kWidth; ++lane) {
      rows[lane] = discard_.raw;
      if (lane < count && far_sums) rows[lane] = far_sums + far_[lane] * 2 * width_;
      if (lane < count && view_.given)
        rows[lane] = view_.grad_raw + view_.rows.edge[edge_[lane]] * 2 * width_;
    }
    if (view_.given) return scatter<false>(rows, grad_raw_, 2 * width_, weight);
    add_to(raw_sums_, grad_raw_, raws_used(), weight);
    if (far_sums) scatter<true>(rows, grad_raw_, 2 * width_, weight);
  }

  Index raws_used() const { return view_.cross != 0 || view_.map.gated ? 2 * width_ : +width_; }

  template <bool Add>
  void gather_near(V* tile, Index n, const T* base, Index stride) {
    if (!one_row_) return gather<Add>(tile, n, base, near_, stride);
    const T* row = base + near_[0] * stride;
#pragma GCC unroll 4
    for (Index k = 0; k < n; ++k) tile[k] = Add ? tile[k] + row[k] : splat<V>(row[k]);
  }

  void gather_end(V* tile, const T* states, bool near) {
    if (near) gather_near<false>(tile, c_, states, c_);
    else gather(tile, c_, states, far_, c_);
  }

  void add_to(T* const* rows, const V* tile, Index n, V factor) {
    if (one_row_) add_lanes(rows[0], tile, n, factor);
    else scatter<true>(rows, tile, n, factor);
  }

  const WalkView<T, S>& view_;
  const Size<Shape::d> d_;
  const Size<Shape::f> f_;
  const Size<Shape::d * Shape::f> c_;
  const Size<Shape::d * Shape::d> width_;
  Scratch scratch_;
  MapTiles<V> a_, b_;
  V *x_sender_, *x_receiver_, *delta_, *result_, *grad_, *grad_map_, *grad_raw_;
  V gate_ = splat<V>(1);
  Sums<T> discard_;

  int pending_ = 0;
  bool one_row_ = false;
  Index near_[kWidth], far_[kWidth], edge_[kWidth];
  T scale_[kWidth], weight_[kWidth];
  T *state_sums_[kWidth], *raw_sums_[kWidth];
};

}  // namespace dnsd::DNSD_ISA
