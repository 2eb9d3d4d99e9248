// The functions on an edge's message y [d, f], an edge in each lane, and their backward passes.
#pragma once

#include "elementary.h"
#include "matrix.h"
#include "runtime.h"
#include "tile.h"

namespace dnsd::DNSD_ISA {

// Linear layers with an activation between them, on several vectors of edges at once: with one,
// each weight would be loaded for a single multiply-add. Entry k of vector v is at k * kDepth + v.
template <class V>
class Network {
  using T = Scalar<V>;

 public:
  static constexpr Index kDepth = kRegisters == 32 ? 4 : 3;

  Network(const Stages& stages, Index channels, bool backward)
      : stages_(stages), channels_(channels), count_(stages.layers) {
    layers_ = take<Layer>(scratch_, count_);
    V* values = input_ = take<V>(scratch_, channels * kDepth);
    const T* weight = static_cast<const T*>(stages.network);
    for (Index k = 0, inputs = channels; k < count_; ++k) {
      const Index outputs = k + 1 < count_ ? stages.inner : channels;
      Layer& layer = layers_[k];
      layer = {inputs, outputs, weight, values, take<V>(scratch_, outputs * kDepth), nullptr,
               nullptr};
      if (backward) {
        layer.weight_sums = take<V>(scratch_, outputs * parts_of(inputs, kLanes<V>));
        layer.bias_sums = take<V>(scratch_, outputs);
      }
      weight += outputs * (inputs + 1), inputs = outputs, values = layer.output;
    }
    output_ = values;
    if (!backward) return;
    const Index widest = larger(channels, stages.inner);
    grad_ = take<V>(scratch_, widest * kDepth), spare_ = take<V>(scratch_, widest * kDepth);
    rows_ = take<V>(scratch_, padded<V>(widest) * kDepth);
  }

  void put_input(Index vector, const V* y) const { interleave(input_, vector, y); }
  void put_grad(Index vector, const V* grad) const { interleave(grad_, vector, grad); }
  void take_output(Index vector, V* out) const { separate(out, output_, vector); }
  void take_grad(Index vector, V* grad) const { separate(grad, grad_, vector); }

  __attribute__((noinline)) void forward() const {
    for (Index k = 0; k < count_; ++k) {
      const Layer& layer = layers_[k];
      if (k > 0) activate(layer.input, layer.inputs);
      const T* bias = layer.weight + layer.outputs * layer.inputs;
      V* out = layer.output;
      for (Index row = 0, n = layer.outputs; row < n; ++row)
        for (Index v = 0; v < kDepth; ++v) out[row * kDepth + v] = splat<V>(bias[row]);
      product<true>(out, row_major(layer.weight, layer.inputs), row_major(layer.input, kDepth),
                    layer.outputs, kDepth, layer.inputs);
    }
    if (stages_.activates_last) activate(output_, channels_);
  }

  // After forward. Turns the output's gradient into the input's. The weights' gradients are summed
  // over the first `learning` vectors.
  __attribute__((noinline)) void backward(Index learning) {
    if (stages_.activates_last) activation_backward(output_, channels_);
    for (Index k = count_ - 1; k >= 0; --k) {
      const Layer& layer = layers_[k];
      if (learning) add_to_sums(layer, learning);
      product(spare_, transposed(layer.weight, layer.inputs), row_major(grad_, kDepth),
              layer.inputs, kDepth, layer.outputs);
      V* const used = grad_;
      grad_ = spare_, spare_ = used;
      if (k > 0) activation_backward(layer.input, layer.inputs);
    }
  }

  // Adds what it has summed to the gradient of the weights, and starts again.
  void move_sums(T* grad) const {
    for (const Layer* layer = layers_; layer < layers_ + count_; ++layer) {
      const Index pitch = padded<V>(layer->inputs);
      T* sums = reinterpret_cast<T*>(layer->weight_sums);
      for (Index row = 0; row < layer->outputs; ++row, grad += layer->inputs)
        for (Index k = 0; k < layer->inputs; ++k) grad[k] += sums[row * pitch + k];
      add_lanes(grad, layer->bias_sums, layer->outputs);
      grad += layer->outputs;
      clear(sums, layer->outputs * pitch), clear(layer->bias_sums, layer->outputs);
    }
  }

 private:
  struct Layer {
    Index inputs, outputs;
    const T* weight;  // and then the bias
    V *input, *output;
    V* weight_sums;  // [outputs, inputs], with the inputs in the lanes
    V* bias_sums;
  };

  void interleave(V* values, Index vector, const V* tile) const {
    for (Index k = 0, n = channels_; k < n; ++k) values[k * kDepth + vector] = tile[k];
  }

  void separate(V* tile, const V* values, Index vector) const {
    for (Index k = 0, n = channels_; k < n; ++k) tile[k] = values[k * kDepth + vector];
  }

  void activate(V* values, Index width) const {
    const Index n = width * kDepth;
    const T slope = T(stages_.slope);
    if (stages_.activation == Activation::tanh) tanh_all(values, values, n);
    else if (stages_.activation == Activation::elu)
      for (Index k = 0; k < n; ++k) values[k] = elu(values[k]);
    else
      for (Index k = 0; k < n; ++k) values[k] = values[k] < 0 ? slope * values[k] : values[k];
  }

  // From the activation's results, whose sign is its argument's as the slope is not negative.
  void activation_backward(const V* values, Index width) const {
    const Index n = width * kDepth;
    const T slope = T(stages_.slope);
    V* grad = grad_;
    if (stages_.activation == Activation::tanh)
      for (Index k = 0; k < n; ++k) grad[k] *= tanh_slope(values[k]);
    else if (stages_.activation == Activation::elu)
      for (Index k = 0; k < n; ++k) grad[k] = values[k] > 0 ? grad[k] : (values[k] + 1) * grad[k];
    else
      for (Index k = 0; k < n; ++k) grad[k] = values[k] > 0 ? grad[k] : slope * grad[k];
  }

  // The inputs become one row for each edge, so that the sum over the edges is a matrix product.
  void add_to_sums(const Layer& layer, Index vectors) const {
    constexpr int lanes = kLanes<V>;
    const Index n = layer.inputs, pitch = parts_of(n, lanes);
    const V *input = layer.input, *grad = grad_;
    V* rows = rows_;
    for (Index v = 0; v < vectors; ++v) {
      over_vectors<V>(n, [&](Index k, auto used) DNSD_LAMBDA {
        transpose<V>([&](int r)
                         DNSD_LAMBDA { return used.has(r) ? input[(k + r) * kDepth + v] : V{}; },
                     [&](int lane, V row)
                         DNSD_LAMBDA { rows[(v * lanes + lane) * pitch + k / lanes] = row; });
      });
      for (Index row = 0; row < layer.outputs; ++row)
        layer.bias_sums[row] += grad[row * kDepth + v];
    }
    const auto by_edge = row_major(reinterpret_cast<const T*>(grad), kDepth * lanes);
    product<true>(layer.weight_sums, by_edge, row_major(rows, pitch), layer.outputs, pitch,
                  vectors * lanes);
  }

  const Stages& stages_;
  const Index channels_, count_;
  Scratch scratch_;
  Layer* layers_;
  V *input_, *output_;
  V *grad_ = nullptr, *spare_ = nullptr, *rows_ = nullptr;
};

// Each column of y, whose squared norm is q, is multiplied by g = (q < tau); or as a wave by
// sin(pi q g / tau). g has the gradient of sigmoid(kSharpness (tau - q)).
template <class V>
struct Threshold {
  using T = Scalar<V>;
  static constexpr T kSharpness = 100, kLeastDivisor = T(1e-8);

  Index d, f;
  bool is_wave;

  // With `grad`, the result's gradient, it turns that into y's and returns tau's.
  __attribute__((noinline)) V run(V* out, const V* y, V tau, V* grad) const {
    const Index end = d * f, step = f;
    const V inverse = 1 / (tau < kLeastDivisor ? splat<V>(kLeastDivisor) : tau);
    V by_tau{};
    for (Index column = 0; column < step; ++column) {
      V q{};
      for (Index k = column; k < end; k += step) q += y[k] * y[k];
      const V gate = q < tau ? splat<V>(1) : q >= tau ? V{} : q + tau;  // the last is NaN
      const V turns = gate * q * inverse;
      const V factor = is_wave ? sin_pi(turns < T(0.5) ? turns : 1 - turns) : gate;
      for (Index k = column; k < end; k += step) out[k] = factor * y[k];
      if (!grad) continue;

      V by_gate{}, by_q{};
      for (Index k = column; k < end; k += step) by_gate += grad[k] * y[k];
      if (is_wave) {
        const V by_product = by_gate * T(kPi) * sin_pi(T(0.5) - turns) * inverse;  // of q g
        by_q = by_product * gate, by_gate = by_product * q;
        by_tau -= tau < kLeastDivisor ? V{} : by_product * turns;
      }
      const V through_gate = by_gate * gate_slope(tau - q);
      by_tau += through_gate, by_q = 2 * (by_q - through_gate);
      for (Index k = column; k < end; k += step) grad[k] = factor * grad[k] + by_q * y[k];
    }
    return by_tau;
  }

 private:
  // It is zero where it would be far below rounding, and would lead to slow subnormal numbers.
  static DNSD_INLINE V gate_slope(V gap) {
    const V distance = kSharpness * magnitude(gap);
    constexpr T reach = kSingle<V> ? 40 : 200;
    const V power = exp(-clamp(distance, reach));
    return distance > reach ? V{} : kSharpness * power / ((1 + power) * (1 + power));
  }
};

}  // namespace dnsd::DNSD_ISA
