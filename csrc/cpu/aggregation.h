// M = own * D X + cross * sum_e w_e A^T B X_j and its backward pass, as steps for passes over the
// nodes with the walks between them.
#pragma once

#include "sheaf.h"

namespace dnsd::DNSD_ISA {

template <class V>
class Aggregation {
  using T = Scalar<V>;

 public:
  // x is [nodes, d, f]. Where the kernels' layout fits, the walk's sums lie in `room`, which has
  // the shape of the result, and their copy of x in `spare`, which is like x or null.
  Aggregation(const Edges& edges, const SheafForm& form, int own, int cross, const void* x,
              void* room, void* spare, Threads threads, Scratch& scratch)
      : sheaf(edges, form, threads, scratch),
        own_(own),
        cross_(cross),
        channels_(form.map.d * form.f),
        receivers_(edges.by_receiver.count) {
    const Index stride = sheaf.states.size();
    const auto rows = [&](void* given) {
      return given && stride == channels_ ? static_cast<T*>(given) : sheaf.rows(stride);
    };
    if (cross && !sheaf.states.is_natural()) packed_ = rows(spare);
    x_ = packed_ ? packed_ : static_cast<const T*>(x);
    sums_ = rows(room);
    if (own) degree_ = sheaf.rows(sheaf.degrees.size());
    if (!form.backward) return;
    grad_ = sheaf.rows(stride);
    if (own) grad_degree_ = sheaf.rows(sheaf.degrees.size());
  }

  Sheaf<V> sheaf;

  // The steps below take a tile of this size to work in.
  Index work_size() const { return channels_ + sheaf.degree_size(); }

  // Before either walk, for every node, as is the sheaf's put_raw.
  void put_state(const NodeBatch<V>& nodes, const V* x) const {
    if (packed_) sheaf.states.write(nodes, packed_, x);
  }

  void walk() {
    sheaf.finish_tables();
    if (cross_) sheaf.cross(x_, sums_);
    if (own_) sheaf.degree(degree_);
  }

  // x is needed only with an own term.
  void take_message(const NodeBatch<V>& nodes, V* message, const V* x, V* work) const {
    if (cross_) sheaf.states.read(nodes, message, sums_);
    else clear(message, channels_);
    apply_sign(message);
    if (!own_) return;
    sheaf.degrees.read(nodes, work, degree_);
    sheaf.template times<true>(message, work, x);
  }

  // For every receiver, before walk_back. It overwrites grad.
  void put_grad(const NodeBatch<V>& nodes, V* grad, const V* x, V* work) const {
    if (own_) {
      clear(work, sheaf.degree_size());
      sheaf.times_backward(work, grad, x);
      sheaf.put_grad_degree(nodes, grad_degree_, work);
    }
    apply_sign(grad);
    sheaf.states.write(nodes, grad_, grad);
  }

  // For every node, before walk_back: the part of x's gradient that it adds to.
  void put_grad_state(const NodeBatch<V>& nodes, const V* grad_x) const {
    sheaf.states.write(nodes, sums_, grad_x);
  }

  void walk_back() {
    sheaf.finish_tables();
    if (cross_) sheaf.cross_backward(x_, grad_, sums_, true);
    if (own_) sheaf.degree(degree_), sheaf.degree_backward(grad_degree_);
  }

  void take_grad_state(const NodeBatch<V>& nodes, V* grad_x, V* work) const {
    sheaf.states.read(nodes, grad_x, sums_);
    if (!own_ || nodes.first >= receivers_) return;
    sheaf.states.read(nodes, work, grad_);
    apply_sign(work);
    sheaf.degrees.read(nodes, work + channels_, degree_);
    sheaf.template times<true>(grad_x, work + channels_, work);
  }

 private:
  void apply_sign(V* state) const {
    for (Index k = 0; cross_ < 0 && k < channels_; ++k) state[k] = -state[k];
  }

  const int own_, cross_;
  const Index channels_, receivers_;
  const T* x_;
  T *packed_ = nullptr, *sums_ = nullptr, *grad_ = nullptr;
  T *degree_ = nullptr, *grad_degree_ = nullptr;
};

}  // namespace dnsd::DNSD_ISA
