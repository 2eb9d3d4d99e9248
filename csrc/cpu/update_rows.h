// The node update at the paper's d = f = 8 with its default options. A stalk is then exactly one
// vector, so unlike in update.h no row has to be turned into lanes and back.
#pragma once

#include "elementary.h"
#include "matrix.h"
#include "runtime.h"

namespace dnsd::DNSD_ISA {

inline bool has_row_form(const UpdateProblem& p) {
  return p.d == 8 && p.f == 8 && p.odd && !p.as_printed && p.norm == Norm::embedding &&
         p.gate_weight && !p.keep;
}

// Eight nodes at a time. In a Tile, [s][n] is stalk s of node n.
template <class V>
class RowUpdate {
  using Tile = V[8][8];

 public:
  explicit RowUpdate(const UpdateProblem& p)
      : p_(p), w1_(floats(p.w1)), bias_(*floats(p.gate_bias)) {
    for (int s = 0; s < 8; ++s) {
      w2_[s] = load<V>(floats(p.w2) + 8 * s);
      residual_[s] = splat<V>(1 + floats(p.eps)[s]);
      norm_weight_[s] = load<V>(floats(p.norm_weight) + 8 * s);
      norm_bias_[s] = load<V>(floats(p.norm_bias) + 8 * s);
      for (int k = 0; k < 8; ++k) numbers(w2_transposed_)[8 * k + s] = floats(p.w2)[8 * s + k];
    }
    gate_x_ = load<V>(floats(p.gate_weight)), gate_m_ = load<V>(floats(p.gate_weight) + 8);
  }

  void run_block(Index block) {
    const Index end = smaller(p_.nodes, (block + 1) * kUpdateBlock);
    std::memset(&sums_, 0, sizeof sums_);
    for (first_ = block * kUpdateBlock; first_ < end; first_ += 8) {
      count_ = smaller(8, end - first_);
      run_to_norm();
      if (p_.backward) backward();
      else
        write(p_.out,
              [&](int s, int n) { return normalised(s, n) * norm_weight_[s] + norm_bias_[s]; });
    }
    if (p_.backward)
      write_sums(static_cast<float*>(p_.grad_parameters) + block * parameter_count(p_));
  }

 private:
  static DNSD_INLINE const float* floats(const void* array) {
    return static_cast<const float*>(array);
  }
  static DNSD_INLINE float* numbers(V* vectors) { return reinterpret_cast<float*>(vectors); }
  DNSD_INLINE V normalised(int s, int n) { return state_[s][n] * numbers(&inverse_)[n]; }

  template <class Body>
  static DNSD_INLINE void eight(Body body) {
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) body(k);
  }

  // Spare nodes are zero, so they add nothing to the sums.
  DNSD_INLINE void read(Tile tile, const void* array) {
    if (count_ < 8) std::memset(tile, 0, sizeof(Tile));
    const float* row = floats(array) + first_ * 64;
    for (int n = 0, count = count_; n < count; ++n, row += 64)
      eight([&](int s) { tile[s][n] = load<V>(row + 8 * s); });
  }

  // Asks for one node of the next batch; the arithmetic in between hides the wait.
  DNSD_INLINE void prefetch(const void* array, int n) const {
    const std::uintptr_t at = reinterpret_cast<std::uintptr_t>(array) + (first_ + 8 + n) * 256;
    for (int line = 0; line < 4; ++line)
      __builtin_prefetch(reinterpret_cast<void*>(at + 64 * line));
  }

  template <class Value>
  DNSD_INLINE void write(void* array, Value value) {
    float* row = static_cast<float*>(array) + first_ * 64;
    for (int n = 0, count = count_; n < count; ++n, row += 64)
      eight([&](int s) { store(row + 8 * s, value(s, n)); });
  }

  // out = in [64, 8] matrix [8, 8]
  DNSD_INLINE void times(Tile out, Tile in, const V* matrix, const void* ahead) {
    for (int s = 0; s < 8; ++s) {
      prefetch(ahead, s);
      const float* rows = numbers(in[s]);
      V sums[8] = {};
      eight([&](int k) { eight([&](int n) { sums[n] += rows[8 * n + k] * matrix[k]; }); });
      eight([&](int n) { out[s][n] = sums[n]; });
    }
  }

  // Leaves state_ centred.
  __attribute__((noinline)) void run_to_norm() {
    read(x_, p_.x), read(message_, p_.message);
    inline_product<false>(mixed_[0], row_major(w1_, 8), row_major(message_[0], 8), 8, 8, 8);
    times(step_, mixed_, w2_, p_.message);
    for (int n = 0; n < 8; ++n) {
      V terms[8];
      eight([&](int s) { terms[s] = x_[s][n] * gate_x_ + message_[s][n] * gate_m_; });
      gate_[n] = sum_each<8>(terms) + bias_;
    }
    for (V& gate : gate_) gate = sigmoid(gate);
    for (int s = 0; s < 8; ++s) {
      prefetch(p_.x, s);
      eight([&](int n) { step_[s][n] = tanh(step_[s][n]); });
    }
    V totals[8] = {}, squares[8] = {};
    for (int s = 0; s < 8; ++s) {
      prefetch(p_.out, s);
      eight([&](int n) {
        totals[n] += state_[s][n] = residual_[s] * x_[s][n] - numbers(gate_ + n)[s] * step_[s][n];
      });
    }
    V mean = sum_each<8>(totals) / 64;
    for (int s = 0; s < 8; ++s)
      eight([&](int n) {
        const V centred = state_[s][n] -= numbers(&mean)[n];
        squares[n] += centred * centred;
      });
    inverse_ = 1 / sqrt(sum_each<8>(squares) / 64 + float(kNormEpsilon));
  }

  __attribute__((noinline)) void backward() {
    read(grad_, p_.grad_out);
    pull_norm();
    V by_logit[8];
    for (int n = 0; n < 8; ++n) {
      V terms[8];
      eight([&](int s) { terms[s] = grad_[s][n] * step_[s][n]; });
      sums_.gate_bias += by_logit[n] = sum_each<8>(terms) * gate_[n] * (gate_[n] - 1);
    }
    for (int s = 0; s < 8; ++s) {
      prefetch(p_.grad_message, s);
      V by_eps{}, by_gate_x{}, by_gate_m{};
      eight([&](int n) {
        const float logit = numbers(by_logit + n)[s];
        by_eps += grad_[s][n] * x_[s][n];
        by_gate_x += logit * x_[s][n], by_gate_m += logit * message_[s][n];
        step_[s][n] = -numbers(gate_ + n)[s] * grad_[s][n] * tanh_slope(step_[s][n]);
      });
      sums_.eps[s] += by_eps, sums_.gate_x += by_gate_x, sums_.gate_m += by_gate_m;
    }
    write(p_.out, [&](int s, int n) {
      return residual_[s] * grad_[s][n] + numbers(by_logit + n)[s] * gate_x_;
    });

    V by_w2[8] = {};
    for (int s = 0; s < 8; ++s)
      for (int n = 0; n < 8; ++n)
        eight([&](int k) { by_w2[k] += numbers(mixed_[s] + n)[k] * step_[s][n]; });
    eight([&](int k) { sums_.w2[k] += by_w2[k]; });
    times(mixed_, step_, w2_transposed_, p_.grad_out);
    inline_product<true>(sums_.w1[0], row_major(mixed_[0], 8), transposed(message_[0], 8), 8, 8, 8);
    inline_product<false>(step_[0], transposed(w1_, 8), row_major(mixed_[0], 8), 8, 8, 8);
    write(p_.grad_message,
          [&](int s, int n) { return step_[s][n] + numbers(by_logit + n)[s] * gate_m_; });
  }

  DNSD_INLINE void pull_norm() {
    V totals[8] = {}, alongs[8] = {};
    for (int s = 0; s < 8; ++s) {
      V by_weight{}, by_bias{};
      eight([&](int n) {
        state_[s][n] = normalised(s, n);
        by_weight += grad_[s][n] * state_[s][n], by_bias += grad_[s][n];
        totals[n] += grad_[s][n] *= norm_weight_[s];
      });
      sums_.norm_weight[s] += by_weight, sums_.norm_bias[s] += by_bias;
    }
    V total = sum_each<8>(totals) / 64;
    for (int s = 0; s < 8; ++s) eight([&](int n) { alongs[n] += grad_[s][n] * state_[s][n]; });
    V along = sum_each<8>(alongs) / 64;
    for (int n = 0; n < 8; ++n) {
      const float inverse = numbers(&inverse_)[n], mean = numbers(&total)[n],
                  slope = numbers(&along)[n];
      eight([&](int s) { grad_[s][n] = inverse * (grad_[s][n] - mean - state_[s][n] * slope); });
    }
  }

  // In the order of UpdateProblem::grad_parameters.
  void write_sums(float* out) const {
    const auto put = [&](V v) { store(out, v), out += 8; };
    for (const V* row : sums_.w1) put(sum_each<8>(row));
    for (const V row : sums_.w2) put(row);
    put(sum_each<8>(sums_.eps)), put(sums_.gate_x), put(sums_.gate_m);
    *out++ = sum_lanes(sums_.gate_bias);
    for (const V row : sums_.norm_weight) put(row);
    for (const V row : sums_.norm_bias) put(row);
  }

  const UpdateProblem& p_;
  const float* const w1_;
  const float bias_;
  V w2_[8], w2_transposed_[8], residual_[8], norm_weight_[8], norm_bias_[8], gate_x_, gate_m_;
  Index first_ = 0;
  int count_ = 0;
  Tile x_, message_, mixed_, step_, state_, grad_;
  V gate_[8];  // for each node, over its stalks
  V inverse_;  // of each node's deviation

  // The weights' gradients. Those of w1, eps and gate_bias are still to be summed over the lanes.
  struct {
    V w1[8][8], w2[8], eps[8], gate_x, gate_m, gate_bias, norm_weight[8], norm_bias[8];
  } sums_;
};

}  // namespace dnsd::DNSD_ISA
