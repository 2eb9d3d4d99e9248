// DNSD's node update and its backward pass. A wavefront takes a few nodes at a time, with its lanes
// on their entries; csrc/update.h, with a node in each lane, would need 700 numbers for each lane.
#include "call.h"
#include "shape.h"

namespace dnsd::gpu {
namespace {

constexpr Index kMostNodes = 16, kMostBlocks = 1 << 14;
constexpr int kStates = 5, kColumns = 5;  // a node's arrays of [d, f], and of [d]

template <class S>
struct Update {
  using T = Wide<S>;

  Room<T> room;
  Index nodes;
  int d, f;
  int span;        // entries that are normalised together; 0 without a norm
  int parameters;  // 0 in the forward pass
  int shares;      // the rows of grad_parameters; each sums a fixed share of the nodes
  bool odd, as_printed;
  const S *x, *message, *grad_out;
  const T *w1, *w2, *eps, *gate_weight, *gate_bias, *norm_weight, *norm_bias, *keep;
  S *out, *grad_message;
  T* grad_parameters;
};

// In the arrays here, a row is one stalk of one node.
template <class S, class Shape>
class NodeBatch {
  using T = Wide<S>;

 public:
  DNSD_INLINE NodeBatch(const Update<S>& p, T* memory, Index first)
      : p_(p),
        d_(size_or<Shape::d>(p.d)),
        f_(size_or<Shape::f>(p.f)),
        rows_(d_ * int(p.nodes - first < p.room.batch ? p.nodes - first : p.room.batch)),
        first_row_(first * d_),
        sums_(memory),
        states_(memory + p.parameters) {}

  DNSD_INLINE void forward() const {
    run_to_norm();
    each(rows_ * f_, [&](int at) {
      const int k = p_.span ? unsigned(at) % p_.span : 0;
      const T value = p_.span ? state()[at] * p_.norm_weight[k] + p_.norm_bias[k] : state()[at];
      p_.out[first_row_ * f_ + at] = narrow<S>(value);
    });
  }

  // Adds to the sums of the weights' gradients, each of which belongs to one lane.
  DNSD_INLINE void backward() const {
    run_to_norm();
    if (p_.span) norm_backward();
    else each(rows_ * f_, [&](int at) { state()[at] = incoming(at); });
    barrier();
    residual_backward();
    barrier();
    products_backward();
  }

 private:
  DNSD_INLINE T* array(int k) const { return states_ + k * p_.room.batch * d_ * f_; }
  DNSD_INLINE T* column(int k) const { return array(kStates) + k * p_.room.batch * d_; }
  DNSD_INLINE T* x() const { return array(0); }
  DNSD_INLINE T* message() const { return array(1); }
  DNSD_INLINE T* mixed() const { return array(2); }
  DNSD_INLINE T* step() const { return array(3); }
  DNSD_INLINE T* state() const { return array(4); }
  DNSD_INLINE T* gate() const { return column(0); }
  DNSD_INLINE T* factor() const { return column(1); }
  DNSD_INLINE T* inverse_deviation() const { return column(2); }
  DNSD_INLINE T* first_sum() const { return column(3); }
  DNSD_INLINE T* second_sum() const { return column(4); }

  DNSD_INLINE T incoming(int at) const { return widen(p_.grad_out[first_row_ * f_ + at]); }
  DNSD_INLINE T residual(int row) const { return 1 + p_.eps[unsigned(row) % d_]; }
  DNSD_INLINE T activate(T value) const { return p_.odd ? tanh(value) : value < 0 ? 0 : value; }

  DNSD_INLINE T activation_backward(T gradient, T value) const {
    return p_.odd ? gradient * tanh_slope(value) : value <= 0 ? 0 : gradient;
  }

  // Leaves state normalised, but without the norm's weight and bias.
  DNSD_INLINE void run_to_norm() const {
    each(rows_ * f_, [&](int at) {
      x()[at] = widen(p_.x[first_row_ * f_ + at]);
      message()[at] = widen(p_.message[first_row_ * f_ + at]);
    });
    barrier();
    each(rows_, f_, [&](int row, int k) {
      const int s = unsigned(row) % d_;
      const T* node = message() + (row - s) * f_;
      const T value = own_sum<T>(d_, [&](int t) { return p_.w1[s * d_ + t] * node[t * f_ + k]; });
      mixed()[row * f_ + k] = p_.as_printed ? activate(value) : value;
    });
    row_sums<T>(
        rows_, p_.gate_weight ? f_ : 0,
        [&](int row, int k) {
          const int at = row * f_ + k;
          return x()[at] * p_.gate_weight[k] + message()[at] * p_.gate_weight[f_ + k];
        },
        [&](int row, T total) {
          gate()[row] = p_.gate_weight ? sigmoid(total + *p_.gate_bias) : 1;
          factor()[row] = p_.keep ? gate()[row] * p_.keep[first_row_ + row] : gate()[row];
        });
    barrier();
    each(rows_, f_, [&](int row, int k) {
      const int at = row * f_ + k;
      const T value =
          own_sum<T>(f_, [&](int t) { return mixed()[row * f_ + t] * p_.w2[t * f_ + k]; });
      step()[at] = p_.as_printed ? value : activate(value);
      state()[at] = residual(row) * x()[at] - factor()[row] * step()[at];
    });
    barrier();
    if (p_.span) normalise();
  }

  DNSD_INLINE void normalise() const {
    const int span = p_.span, groups = rows_ * f_ / span;
    row_sums<T>(
        groups, span, [&](int group, int k) { return state()[group * span + k]; },
        [&](int group, T total) { first_sum()[group] = total / span; });
    barrier();
    row_sums<T>(
        groups, span,
        [&](int group, int k) {
          const T centred = state()[group * span + k] -= first_sum()[group];
          return centred * centred;
        },
        [&](int group, T total) {
          inverse_deviation()[group] = 1 / sqrt(total / span + T(kNormEpsilon));
        });
    barrier();
    each(groups, span,
         [&](int group, int k) { state()[group * span + k] *= inverse_deviation()[group]; });
    barrier();
  }

  // Leaves the gradient of the norm's input in state.
  DNSD_INLINE void norm_backward() const {
    const int span = p_.span, groups = rows_ * f_ / span;
    T* by_weight = sums_ + p_.parameters - 2 * span;
    each(span, [&](int k) {
      for (int at = k; at < groups * span; at += span)
        by_weight[k] += incoming(at) * state()[at], by_weight[span + k] += incoming(at);
    });
    const auto scaled = [&](int group, int k) {
      return incoming(group * span + k) * p_.norm_weight[k];
    };
    row_sums<T>(groups, span, scaled,
                [&](int group, T total) { first_sum()[group] = total / span; });
    row_sums<T>(
        groups, span,
        [&](int group, int k) { return scaled(group, k) * state()[group * span + k]; },
        [&](int group, T total) { second_sum()[group] = total / span; });
    barrier();
    each(groups, span, [&](int group, int k) {
      T& value = state()[group * span + k];
      value = inverse_deviation()[group] *
              (scaled(group, k) - first_sum()[group] - value * second_sum()[group]);
    });
  }

  // Writes the gradient of x. Leaves that of the gate's logit in gate, and that of mixed W2 in
  // state.
  DNSD_INLINE void residual_backward() const {
    const auto along = [&](const T* other) {
      return [this, other](int row, int k) { return state()[row * f_ + k] * other[row * f_ + k]; };
    };
    row_sums<T>(rows_, f_, along(x()), [&](int row, T total) { first_sum()[row] = total; });
    if (p_.gate_weight)
      row_sums<T>(rows_, f_, along(step()), [&](int row, T total) {
        gate()[row] = -total * factor()[row] * (1 - gate()[row]);
      });
    barrier();
    T *by_eps = sums_ + d_ * d_ + f_ * f_, *by_gate = by_eps + d_;
    each(d_, [&](int s) {
      for (int row = s; row < rows_; row += d_) by_eps[s] += first_sum()[row];
    });
    each(p_.gate_weight ? 2 * f_ + 1 : 0, [&](int k) {
      const T* inputs = k < f_ ? x() + k : message() + (k - f_);
      by_gate[k] += own_sum<T>(
          rows_, [&](int row) { return gate()[row] * (k < 2 * f_ ? inputs[row * f_] : 1); });
    });
    each(rows_, f_, [&](int row, int k) {
      const int at = row * f_ + k;
      const T by_x = residual(row) * state()[at], by_step = -factor()[row] * state()[at];
      p_.out[first_row_ * f_ + at] =
          narrow<S>(p_.gate_weight ? by_x + gate()[row] * p_.gate_weight[k] : by_x);
      state()[at] = p_.as_printed ? by_step : activation_backward(by_step, step()[at]);
    });
  }

  // Writes the gradient of message.
  DNSD_INLINE void products_backward() const {
    T *by_step = state(), *by_mixed = step();
    each(f_, f_, [&](int t, int k) {
      sums_[d_ * d_ + t * f_ + k] +=
          own_sum<T>(rows_, [&](int row) { return mixed()[row * f_ + t] * by_step[row * f_ + k]; });
    });
    each(rows_, f_, [&](int row, int t) {
      const T value =
          own_sum<T>(f_, [&](int k) { return by_step[row * f_ + k] * p_.w2[t * f_ + k]; });
      by_mixed[row * f_ + t] =
          p_.as_printed ? activation_backward(value, mixed()[row * f_ + t]) : value;
    });
    barrier();
    each(d_, d_, [&](int s, int t) {
      for (int node = 0; node < rows_; node += d_)
        sums_[s * d_ + t] += own_sum<T>(f_, [&](int k) {
          return by_mixed[(node + s) * f_ + k] * message()[(node + t) * f_ + k];
        });
    });
    each(rows_, f_, [&](int row, int k) {
      const int t = unsigned(row) % d_;
      const T* node = by_mixed + (row - t) * f_;
      T value = own_sum<T>(d_, [&](int s) { return p_.w1[s * d_ + t] * node[s * f_ + k]; });
      if (p_.gate_weight) value += gate()[row] * p_.gate_weight[f_ + k];
      p_.grad_message[(first_row_ + row) * f_ + k] = narrow<S>(value);
    });
  }

  const Update<S>& p_;
  const int d_, f_, rows_;
  const Index first_row_;
  T *const sums_, *const states_;
};

template <class S, bool Backward, class Shape>
DNSD_KERNEL void update(Update<S> p) {
  Wide<S>* const memory = p.room.template memory<Shape::d != 0>();
  for (Index share = block(); share < p.shares; share += blocks()) {
    each(p.parameters, [&](int k) { memory[k] = 0; });
    for (Index first = share * p.room.batch; first < p.nodes;
         first += Index(p.shares) * p.room.batch) {
      const NodeBatch<S, Shape> batch(p, memory, first);
      if (Backward) batch.backward();
      else batch.forward();
      barrier();
    }
    each(p.parameters, [&](int k) { p.grad_parameters[share * p.parameters + k] = memory[k]; });
  }
}

template <class S>
const char* run(const UpdateProblem& p, Call& call) {
  using T = Wide<S>;
  Launcher launcher(call);
  const auto stored = [](const void* array) { return static_cast<const S*>(array); };
  const auto wide = [](const void* array) { return static_cast<const T*>(array); };
  const Index span = norm_span(p), parameters = p.backward ? parameter_count(p) : 0;
  Index blocks = p.backward ? call.count : std::min(p.nodes, kMostBlocks);
  const Room<T> room =
      launcher.room<T>(parameters, p.d * (kStates * p.f + kColumns), kMostNodes, blocks);
  if (!p.backward) blocks = std::min(blocks, ceiling(p.nodes, room.batch));
  const Update<S> arguments{
      room, p.nodes, int(p.d), int(p.f), int(span), int(parameters),
      int(p.backward ? call.count : blocks), p.odd, p.as_printed,
      stored(p.x), stored(p.message), stored(p.grad_out),
      wide(p.w1), wide(p.w2), wide(p.eps), wide(p.gate_weight), wide(p.gate_bias),
      wide(p.norm_weight), wide(p.norm_bias), wide(p.keep),
      static_cast<S*>(p.out), static_cast<S*>(p.grad_message), static_cast<T*>(p.grad_parameters)};
  with_shape<S>(p.d, p.f, [&](auto shape) {
    using Chosen = decltype(shape);
    launcher.run(p.backward ? update<S, true, Chosen> : update<S, false, Chosen>, blocks, arguments,
                 room);
  });
  return launcher.error();
}

}  // namespace

DNSD_EXPORT const char* dnsd_update(const UpdateProblem* problem, Call* call) {
  return with_type(call->type, [&](auto number) { return run<decltype(number)>(*problem, *call); });
}

}  // namespace dnsd::gpu
