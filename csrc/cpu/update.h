// DNSD's node update and its backward pass, with a node in each lane.
#pragma once

#include "elementary.h"
#include "weights.h"

namespace dnsd::DNSD_ISA {

template <class V>
class NodeUpdate {
  using T = Scalar<V>;

 public:
  // Of the problem's arrays it reads the weights, keep and grad_out.
  NodeUpdate(const UpdateProblem& p, NodeWorker<V>& worker)
      : p_(p),
        d_(p.d),
        f_(p.f),
        c_(p.d * p.f),
        span_(norm_span(p)),
        eps_(static_cast<const T*>(p.eps)),
        gate_weight_(static_cast<const T*>(p.gate_weight)),
        norm_weight_(static_cast<const T*>(p.norm_weight)),
        mixer_(worker, p.w1, p.w2, d_, f_, p.backward) {
    x = worker.tile(c_), message = worker.tile(c_);
    mixed_ = worker.tile(c_), step_ = worker.tile(c_), state_ = worker.tile(c_);
    gate_ = worker.tile(3 * d_), factor_ = gate_ + d_, inverse_deviation_ = factor_ + d_;
    if (!p.backward) return;
    grad = worker.tile(c_);
    const Index mixing = d_ * d_ + f_ * f_;
    grad_eps_ = worker.lane_sums(mixing, parameter_count(p) - mixing);
    grad_gate_ = grad_eps_ + d_;
    grad_affine_ = grad_gate_ + (gate_weight_ ? 2 * f_ + 1 : 0);
  }

  // Reads x and message; returns the new state.
  __attribute__((noinline)) const V* forward(const NodeBatch<V>& nodes) {
    run_to_norm(nodes);
    const T *weight = norm_weight_, *bias = static_cast<const T*>(p_.norm_bias);
    const Index span = span_;
    for (Index group = 0; span && group * span < c_; ++group) {
      V* row = state_ + group * span;
      const V inverse = inverse_deviation_[group];
#pragma GCC unroll 4
      for (Index k = 0; k < span; ++k) row[k] = row[k] * inverse * weight[k] + bias[k];
    }
    return state_;
  }

  // Leaves the gradient of x in grad, and that of message in its place.
  __attribute__((noinline)) void backward(const NodeBatch<V>& nodes) {
    run_to_norm(nodes);
    nodes.read(grad, p_.grad_out, c_);
    if (span_) norm_backward();

    V *grad_step = step_, *grad_mixed = state_;
    for (Index s = 0; s < d_; ++s) stalk_backward(s);
    if (gate_weight_) {
      const auto grad_logits = row_major(gate_, d_);
      product<true>(grad_gate_, grad_logits, row_major(x, f_), 1, f_, d_);
      product<true>(grad_gate_ + f_, grad_logits, row_major(message, f_), 1, f_, d_);
      grad_gate_[2 * f_] += sum(gate_, d_);
    }
    mixer_.features_backward(grad_mixed, mixed_, grad_step);
    for (Index k = 0; p_.as_printed && k < c_; ++k)
      grad_mixed[k] = activation_backward(grad_mixed[k], mixed_[k], p_.odd);
    mixer_.stalks_backward(message, message, grad_mixed);
    for (Index s = 0; gate_weight_ && s < d_; ++s) {
      const V grad_logit = gate_[s];
      const T* weight = gate_weight_ + f_;
      V* row = message + s * f_;
      for (Index k = 0, f = f_; k < f; ++k) row[k] += grad_logit * weight[k];
    }
  }

  V *x, *message, *grad = nullptr;  // [d, f]

 private:
  // Leaves state_ centred, if there is a norm.
  __attribute__((noinline)) void run_to_norm(const NodeBatch<V>& nodes) {
    const Index f = f_, span = span_;
    mixer_.mix_stalks(mixed_, message);
    if (p_.as_printed) activate(mixed_, *nodes.ahead);
    mixer_.mix_features(step_, mixed_);
    if (!p_.as_printed) activate(step_, *nodes.ahead);

    if (gate_weight_) {
      const T bias = *static_cast<const T*>(p_.gate_bias);
      product(gate_, row_major(gate_weight_, f), transposed(x, f), 1, d_, f);
      product<true>(gate_, row_major(gate_weight_ + f, f), transposed(message, f), 1, d_, f);
      for (Index s = 0; s < d_; ++s) gate_[s] = sigmoid(gate_[s] + bias);
    }
    if (p_.keep) nodes.read(factor_, p_.keep, d_);
    for (Index s = 0; s < d_; ++s) {
      V factor = gate_weight_ ? gate_[s] : splat<V>(1);
      if (p_.keep) factor *= factor_[s];
      factor_[s] = factor;
      const T residual = 1 + eps_[s];
      const V *row = x + s * f, *step = step_ + s * f;
      V* out = state_ + s * f;
      for (Index k = 0; k < f; ++k) out[k] = residual * row[k] - factor * step[k];
    }

    for (Index group = 0; span && group * span < c_; ++group) {
      V* row = state_ + group * span;
      const V mean = sum(row, span) / T(span);
      const V spread = sum_of<V>(span, [=](Index k) {
        const V centred = row[k] -= mean;
        return centred * centred;
      });
      inverse_deviation_[group] = 1 / sqrt(spread / T(span) + T(kNormEpsilon));
    }
  }

  void activate(V* values, Lookahead& ahead) const {
    const Index c = c_;
    if (!p_.odd)
      for (Index k = 0; k < c; ++k) values[k] = values[k] < 0 ? V{} : values[k];
    else
      for (Index k = 0; k < c; k += 16)
        ahead.advance(200), tanh_all(values + k, values + k, smaller(16, c - k));
  }

  static DNSD_INLINE V activation_backward(V gradient, V value, bool odd) {
    return odd ? gradient * tanh_slope(value) : value <= 0 ? V{} : gradient;
  }

  void norm_backward() {
    const Index span = span_;
    const T* weight = norm_weight_;
    V* grad_affine = grad_affine_;
    for (Index group = 0; group * span < c_; ++group) {
      V* g = grad + group * span;
      const V *row = state_ + group * span, inverse = inverse_deviation_[group];
      V total{}, along{};
      for (Index k = 0; k < span; ++k) {
        const V incoming = g[k], value = row[k] * inverse, scaled = incoming * weight[k];
        grad_affine[k] += incoming * value;
        grad_affine[span + k] += incoming;
        total += scaled;
        along += scaled * value;
      }
      total /= T(span), along *= inverse / T(span);
#pragma GCC unroll 4
      for (Index k = 0; k < span; ++k) g[k] = inverse * (g[k] * weight[k] - total - row[k] * along);
    }
  }

  // Through one stalk's residual and gate. Leaves the gradients of the step and of the gate's logit
  // in their places.
  DNSD_INLINE void stalk_backward(Index s) {
    const Index f = f_;
    const bool activated = !p_.as_printed, odd = p_.odd;
    const V *row = x + s * f, factor = -factor_[s];
    V *g = grad + s * f, *step = step_ + s * f, by_eps{}, by_factor{};
    for (Index k = 0; k < f; ++k) {
      by_eps += g[k] * row[k], by_factor += g[k] * step[k];
      step[k] = activated ? activation_backward(factor * g[k], step[k], odd) : factor * g[k];
    }
    grad_eps_[s] += by_eps;
    const T residual = 1 + eps_[s], *weight = gate_weight_;
    if (!weight) {
      for (Index k = 0; k < f; ++k) g[k] *= residual;
      return;
    }
    const V grad_logit = gate_[s] = by_factor * factor * (1 - gate_[s]);
    for (Index k = 0; k < f; ++k) g[k] = residual * g[k] + grad_logit * weight[k];
  }

  const UpdateProblem& p_;
  const Index d_, f_, c_;
  const Index span_;  // entries that are normalised together; 0 without a norm
  const T *const eps_, *const gate_weight_, *const norm_weight_;
  const Mixer<V> mixer_;
  V *mixed_, *step_, *state_;               // [d, f]
  V *gate_, *factor_, *inverse_deviation_;  // [d]
  V *grad_eps_ = nullptr, *grad_gate_ = nullptr, *grad_affine_ = nullptr;
};

}  // namespace dnsd::DNSD_ISA
