// DNSD's node update and its pullback, over a lane type V: each lane is one node. The includer
// supplies Scalar<V> and the lane functions.
#pragma once

#include "matrix.h"
#include "shape.h"

namespace dnsd::DNSD_ISA {

template <class V, class Shape>
class NodeUpdate {
  using T = Scalar<V>;

 public:
  // `tile(n)` gives zeroed room for n lanes.
  template <class Allocate>
  NodeUpdate(const UpdateProblem& p, Allocate tile)
      : p_(p),
        d_{p.d},
        f_{p.f},
        c_{p.d * p.f},
        span_(norm_span(p)),
        w1_(static_cast<const T*>(p.w1)),
        w2_(static_cast<const T*>(p.w2)),
        eps_(static_cast<const T*>(p.eps)),
        gate_weight_(static_cast<const T*>(p.gate_weight)),
        norm_weight_(static_cast<const T*>(p.norm_weight)) {
    x = tile(c_), message = tile(c_), grad = tile(c_), keep = tile(d_);
    mixed_ = tile(c_), step_ = tile(c_), state_ = tile(c_);
    gate_ = tile(d_), factor_ = tile(d_), inverse_deviation_ = tile(d_);
    parameters = parameter_count(p);
    grad_parameters = p.backward ? tile(parameters) : nullptr;
  }

  // Reads x, message and keep; returns the new state.
  const V* forward() {
    run_to_norm();
    const T* bias = static_cast<const T*>(p_.norm_bias);
    if (span_)
      for (V* row = state_; row < state_ + c_; row += span_)
#pragma GCC unroll 4
        for (Index k = 0; k < span_; ++k) row[k] = row[k] * norm_weight_[k] + bias[k];
    return state_;
  }

  // Also reads grad. Leaves the gradients of x and message in their place, and adds to
  // grad_parameters.
  void backward() {
    run_to_norm();
    V* grad_w1 = grad_parameters;
    V* grad_w2 = grad_w1 + d_ * d_;
    V* grad_eps = grad_w2 + f_ * f_;
    V* grad_gate = grad_eps + d_;
    if (span_) pull_norm(grad_parameters + parameters - 2 * span_);

    V* grad_step = state_;
    for (Index s = 0; s < d_; ++s) pull_stalk(s, grad_step, grad_eps, grad_gate);

    V* grad_mixed = grad;
    product<true>(grad_w2, transposed(mixed_, f_), row_major(grad_step, f_), f_, f_, d_);
    product(grad_mixed, row_major(grad_step, f_), transposed(w2_, f_), d_, f_, f_);
    if (p_.as_printed) pull_activation(grad_mixed, mixed_, c_);
    product<true>(grad_w1, row_major(grad_mixed, f_), transposed(message, f_), d_, d_, f_);
    product(message, transposed(w1_, d_), row_major(grad_mixed, f_), d_, f_, d_);
    if (gate_weight_)
      for (Index s = 0; s < d_; ++s) {
        const V grad_logit = gate_[s];
        V* row = message + s * f_;
        for (Index k = 0; k < f_; ++k) row[k] += grad_logit * gate_weight_[f_ + k];
      }
  }

  V *x, *message, *grad;  // [d, f]
  V* keep;                // [d]
  V* grad_parameters;     // [parameters]
  Index parameters;

 private:
  template <bool Add = false, class A, class B>
  DNSD_INLINE static void product(V* c, Matrix<A> a, Matrix<B> b, Index m, Index n, Index k) {
    shaped_product<Shape, Add>(c, a, b, m, n, k);
  }

  // Leaves state_ normalised, but without the norm's weight and bias.
  void run_to_norm() {
    product(mixed_, row_major(w1_, d_), row_major(message, f_), d_, f_, d_);
    if (p_.as_printed) activate(mixed_);
    product(step_, row_major(mixed_, f_), row_major(w2_, f_), d_, f_, f_);
    if (!p_.as_printed) activate(step_);

    if (gate_weight_) {
      const T bias = *static_cast<const T*>(p_.gate_bias);
      product(gate_, row_major(x, f_), row_major(gate_weight_, 1), d_, 1, f_);
      product<true>(gate_, row_major(message, f_), row_major(gate_weight_ + f_, 1), d_, 1, f_);
      for (Index s = 0; s < d_; ++s) gate_[s] = sigmoid(gate_[s] + bias);
    }
    for (Index s = 0; s < d_; ++s) {
      V factor = gate_weight_ ? gate_[s] : splat<V>(1);
      if (p_.keep) factor *= keep[s];
      factor_[s] = factor;
      const T residual = 1 + eps_[s];
      const Index at = s * f_;
      for (Index k = 0; k < f_; ++k) state_[at + k] = residual * x[at + k] - factor * step_[at + k];
    }

    for (Index group = 0; span_ && group * span_ < c_; ++group) {
      V* row = state_ + group * span_;
      const V mean = sum(row, span_) / T(span_);
      const V spread = sum_of<V>(span_, [=](Index k) { return (row[k] - mean) * (row[k] - mean); });
      const V inverse = 1 / sqrt(spread / T(span_) + T(kNormEpsilon));
#pragma GCC unroll 4
      for (Index k = 0; k < span_; ++k) row[k] = (row[k] - mean) * inverse;
      inverse_deviation_[group] = inverse;
    }
  }

  void activate(V* values) const {
    if (p_.odd) return tanh_all(values, values, c_);
    for (Index k = 0; k < c_; ++k) values[k] = values[k] < 0 ? V{} : values[k];
  }

  DNSD_INLINE void pull_activation(V* gradient, const V* values, Index n) const {
    if (p_.odd)
      for (Index k = 0; k < n; ++k) gradient[k] *= tanh_slope(values[k]);
    else
      for (Index k = 0; k < n; ++k) gradient[k] = values[k] <= 0 ? V{} : gradient[k];
  }

  void pull_norm(V* grad_affine) {
    for (Index group = 0; group * span_ < c_; ++group) {
      V* g = grad + group * span_;
      const V* row = state_ + group * span_;
      V total{}, along{};
      for (Index k = 0; k < span_; ++k) {
        const V incoming = g[k], value = row[k], scaled = incoming * norm_weight_[k];
        grad_affine[k] += incoming * value;
        grad_affine[span_ + k] += incoming;
        g[k] = scaled;
        total += scaled;
        along += scaled * value;
      }
      total /= T(span_), along /= T(span_);
      const V inverse = inverse_deviation_[group];
#pragma GCC unroll 4
      for (Index k = 0; k < span_; ++k) g[k] = inverse * (g[k] - total - row[k] * along);
    }
  }

  // Through one stalk's residual and gate. Leaves the gradient of the gate's logit in gate_.
  void pull_stalk(Index s, V* grad_step, V* grad_eps, V* grad_gate) {
    const V *g = grad + s * f_, *m = message + s * f_;
    V* row = x + s * f_;
    const T residual = 1 + eps_[s];
    const V factor = -factor_[s];
    grad_eps[s] += dot(g, row, f_);
    for (Index k = 0; k < f_; ++k) grad_step[s * f_ + k] = factor * g[k];
    if (!p_.as_printed) pull_activation(grad_step + s * f_, step_ + s * f_, f_);
    if (!gate_weight_) {
      for (Index k = 0; k < f_; ++k) row[k] = residual * g[k];
      return;
    }
    const V grad_logit = dot(g, step_ + s * f_, f_) * factor * (1 - gate_[s]);
    gate_[s] = grad_logit;
    grad_gate[2 * f_] += grad_logit;
    for (Index k = 0; k < f_; ++k) {
      grad_gate[k] += grad_logit * row[k];
      grad_gate[f_ + k] += grad_logit * m[k];
      row[k] = residual * g[k] + grad_logit * gate_weight_[k];
    }
  }

  const UpdateProblem& p_;
  const Size<Shape::d> d_;
  const Size<Shape::f> f_;
  const Size<Shape::d * Shape::f> c_;
  const Index span_;  // entries that are normalised together; 0 without a norm
  const T *const w1_, *const w2_, *const eps_, *const gate_weight_, *const norm_weight_;
  V *mixed_, *step_, *state_;               // [d, f]
  V *gate_, *factor_, *inverse_deviation_;  // [d]
};

}  // namespace dnsd::DNSD_ISA
