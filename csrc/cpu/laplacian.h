// The normalised Laplacian of one sheaf and its backward pass, as steps for passes over the nodes
// with the walks between them. With S = (I + D)^(-1/2) and Y = S Z,
//
//   L Z = S (D Y - sign * sum_e w_e A^T B Y_j)
//
// With the clamp the walk applies S itself: L Z = S D Y - sign * (its sum over Z). An adjacency has
// no term D Y, and neither has a function on the edges, whose walk sums the whole message.
#pragma once

#include "sheaf.h"
// After the lane functions, which it uses.
#include "../inverse_root.h"

namespace dnsd::DNSD_ISA {

// What one thread works in. It serves any sheaf of up to d stalks.
template <class V>
struct LaplacianTiles {
  LaplacianTiles(NodeWorker<V>& worker, Index d, Index f, bool has_matrices)
      : y(worker.tile(3 * d * f)),
        inner(y + d * f),
        grad_inner(inner + d * f),
        inverse_root(has_matrices ? d : 0, [&](Index n) { return worker.tile(n); }) {
    const Index size = has_matrices ? d * d : d;
    degree = worker.tile(4 * size), root = degree + size, grad_degree = root + size;
  }

  V *y, *inner, *grad_inner;  // [d, f]
  V *degree, *root;
  V* grad_degree;  // followed by the gradient of the root
  InverseRoot<V> inverse_root;
};

struct LaplacianForm {
  int sign;
  bool has_own_term = true;  // D Y
  bool detaches_roots = false;
};

template <class V>
class Laplacian {
  using T = Scalar<V>;
  using Batch = NodeBatch<V>;
  using Tiles = LaplacianTiles<V>;

 public:
  // The forward pass stashes D in kept_degree, which has degree_size numbers for each node.
  Laplacian(const Edges& edges, const SheafForm& form, LaplacianForm terms, T* kept_degree,
            Threads threads, Scratch& scratch)
      : sheaf(edges, form, threads, scratch),
        channels(form.map.d * form.f),
        size_(sheaf.degree_size()),
        sign_(T(terms.sign)),
        has_own_term_(terms.has_own_term),
        detaches_roots_(terms.detaches_roots),
        has_function_(has_function(*form.stages)),
        clamps_(form.clamps),
        kept_degree_(kept_degree),
        root_(sheaf.rows(size_)),
        degree_(sheaf.rows(sheaf.degrees.size())),
        state_(sheaf.rows(sheaf.states.size())),
        sums_(sheaf.rows(sheaf.states.size())) {
    if (form.backward) grad_ = sheaf.rows(sheaf.states.size()), partial_ = sheaf.rows(2 * size_);
  }

  Sheaf<V> sheaf;
  const Index channels;

  void walk_degree() const { sheaf.degree(degree_); }

  // Leaves in `own` what take_cross wants back of Z.
  void put_state(const Batch& nodes, const V* z, V* own, Tiles& t) const {
    sheaf.degrees.read(nodes, t.degree, degree_);
    nodes.stash(kept_degree_, t.degree, size_);
    normalise(nodes, z, t);
    own_term(own, t.y, t);
  }

  void walk_cross() const { sheaf.cross(state_, sums_, clamps_ ? root_ : nullptr); }

  // Turns own into L Z, and gives the walk's sums in cross.
  void take_cross(const Batch& nodes, V* own, V* cross, Tiles& t) const {
    sheaf.states.read(nodes, cross, sums_);
    fetch_root(nodes, t);
    copy(t.inner, own, channels);
    finish(own, cross, t);
  }

  // The backward pass starts here: out = L Z once more, from the forward pass's cross.
  void restore(const Batch& nodes, V* out, const V* z, const V* cross, Tiles& t) const {
    nodes.unstash(t.degree, kept_degree_, size_);
    normalise(nodes, z, t);
    own_term(t.inner, t.y, t);
    finish(out, cross, t);
  }

  // Right after restore. Turns the gradient of L Z into what take_grad wants back.
  void put_grad(const Batch& nodes, V* grad, Tiles& t) const {
    sheaf.times(t.grad_inner, t.root, grad);
    if (!sheaf.is_constant()) {
      clear(t.grad_degree, 2 * size_);
      if (has_own_term_) sheaf.times_backward(t.grad_degree, t.grad_inner, t.y);
      sheaf.times_backward(t.grad_degree + size_, grad, t.inner);
      nodes.stash(partial_, t.grad_degree, 2 * size_);
    }
    sheaf.states.write(nodes, grad_, signed_copy(t.inner, clamps_ ? grad : t.grad_inner));
    own_term(grad, t.grad_inner, t);
  }

  void walk_back_cross() const {
    if (sheaf.is_constant() && !clamps_) sheaf.cross_transposed(grad_, sums_);
    else sheaf.cross_backward(state_, grad_, sums_, false, clamps_ ? root_ : nullptr);
  }

  // Turns what put_grad left into the gradient of Z.
  void take_grad(const Batch& nodes, V* grad, const V* z, Tiles& t) const {
    V *grad_y = t.y, *walked = t.inner;
    sheaf.states.read(nodes, walked, sums_);
    if (has_function_) sheaf.add_grad_receivers(nodes, walked);
    for (Index k = 0; k < channels; ++k) grad_y[k] = clamps_ ? grad[k] : grad[k] + walked[k];
    fetch_root(nodes, t);
    sheaf.times(grad, t.root, grad_y);
    for (Index k = 0; clamps_ && k < channels; ++k) grad[k] += walked[k];
    if (sheaf.is_constant()) return;

    nodes.unstash(t.grad_degree, partial_, 2 * size_);
    if (!detaches_roots_) root_backward(nodes, grad_y, z, t);
    sheaf.put_grad_degree(nodes, degree_, t.grad_degree);
  }

  void walk_back_degree() const {
    if (!sheaf.is_constant()) sheaf.degree_backward(degree_);
  }

 private:
  // out = D y, where there is such a term.
  void own_term(V* out, const V* y, const Tiles& t) const {
    if (has_own_term_) sheaf.times(out, t.degree, y);
    else clear(out, channels);
  }

  // Completes the gradient of S, and adds what follows from it to that of D.
  void root_backward(const Batch& nodes, const V* grad_y, const V* z, Tiles& t) const {
    V* grad_root = t.grad_degree + size_;
    sheaf.times_backward(grad_root, grad_y, z);
    if (clamps_) sheaf.add_grad_root(nodes, grad_root);
    if (sheaf.degree_is_matrix()) {
      nodes.unstash(t.inverse_root.degree, kept_degree_, size_);
      copy(t.inverse_root.grad, grad_root, size_);
      const V* through_root = t.inverse_root.backward();
      for (Index k = 0; k < size_; ++k) t.grad_degree[k] += through_root[k];
    } else {
      for (Index k = 0; k < size_; ++k)
        t.grad_degree[k] -= grad_root[k] * t.root[k] * t.root[k] * t.root[k] / 2;
    }
  }

  // From t.degree: t.root and t.y. Gives the cross walk its states.
  void normalise(const Batch& nodes, const V* z, Tiles& t) const {
    if (sheaf.degree_is_matrix()) {
      copy(t.inverse_root.degree, t.degree, size_);
      copy(t.root, t.inverse_root.forward(), size_);
    } else {
      for (Index k = 0; k < size_; ++k) t.root[k] = 1 / sqrt(1 + t.degree[k]);
    }
    if (clamps_) nodes.write(root_, t.root, size_);
    else nodes.stash(root_, t.root, size_);
    sheaf.times(t.y, t.root, z);
    sheaf.states.write(nodes, state_, clamps_ ? z : t.y);
  }

  void fetch_root(const Batch& nodes, Tiles& t) const {
    if (clamps_) nodes.read(t.root, root_, size_);
    else nodes.unstash(t.root, root_, size_);
  }

  // From D Y in t.inner, where it leaves what S multiplies.
  void finish(V* out, const V* cross, Tiles& t) const {
    for (Index k = 0; !clamps_ && k < channels; ++k) t.inner[k] -= sign_ * cross[k];
    sheaf.times(out, t.root, t.inner);
    for (Index k = 0; clamps_ && k < channels; ++k) out[k] -= sign_ * cross[k];
  }

  const V* signed_copy(V* to, const V* from) const {
    for (Index k = 0; k < channels; ++k) to[k] = -sign_ * from[k];
    return to;
  }

  const Index size_;  // of a degree
  const T sign_;
  const bool has_own_term_, detaches_roots_, has_function_, clamps_;
  T *const kept_degree_, *const root_;
  T* const degree_;                         // backwards, its gradient
  T *const state_, *const sums_;            // what the cross walk reads and writes
  T *grad_ = nullptr, *partial_ = nullptr;  // the latter has the first terms of dD and dS
};

}  // namespace dnsd::DNSD_ISA
