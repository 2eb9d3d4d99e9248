// The passes over the nodes of an NSD layer. A wavefront takes a few nodes at a time, with its
// lanes on their entries.
#include "call.h"

namespace dnsd::gpu {
namespace {

constexpr Index kMostNodes = 16, kMostBlocks = 1 << 14;
constexpr int kStates = 4;  // a node's arrays of [d, f]

template <class T>
struct Pass {
  NsdNodesProblem p;
  Room<T> room;
  int shares;  // each sums a fixed share of the nodes into its row of p.sums
  std::uint32_t least;  // an entry is kept where its hash is at least this
  T scale;
};

// In the arrays here, a row is one stalk of one node.
template <class T>
class NodeBatch {
 public:
  DNSD_INLINE NodeBatch(const Pass<T>& pass, T* memory, Index first)
      : pass_(pass),
        p_(pass.p),
        d_(int(p_.d)),
        f_(int(p_.f)),
        rows_(d_ * int(p_.nodes - first < pass.room.batch ? p_.nodes - first : pass.room.batch)),
        first_row_(first * d_),
        memory_(memory) {}

  DNSD_INLINE void mix() const {
    find_z();
    each(rows_, f_, [&](int row, int k) { out(p_.out)[row * f_ + k] = root_times(z(), row, k); });
  }

  DNSD_INLINE void finish() const {
    find_inner();
    each(rows_, f_, [&](int row, int k) {
      const T step = elu(root_times(inner(), row, k));
      out(p_.out)[row * f_ + k] = (1 + leak(row)) * in(p_.x)[row * f_ + k] - alpha() * step;
    });
  }

  DNSD_INLINE void finish_backward(T* sums) const {
    T *grad = array(1), *grad_inner = array(2), *by_alpha = array(3);
    find_inner();
    each(rows_, f_, [&](int row, int k) {
      const T step = elu(root_times(inner(), row, k)), incoming = in(p_.grad_out)[row * f_ + k];
      by_alpha[row * f_ + k] = -incoming * step;
      grad[row * f_ + k] = -alpha() * incoming * (step > 0 ? 1 : step + 1);
    });
    barrier();
    row_sums<T>(
        1, rows_ * f_, [&](int, int at) { return by_alpha[at]; },
        [&](int, T total) { sums[d_ * d_ + f_ * f_] += total; });
    each(rows_, f_, [&](int row, int k) {
      out(p_.out)[row * f_ + k] = -(grad_inner[row * f_ + k] = root_times(grad, row, k, true));
    });
    barrier();
    each(rows_, f_, [&](int row, int k) {
      out(p_.grad_y)[row * f_ + k] = times(p_.degree, grad_inner, row, k, true);
    });
    each(rows_, columns(), [&](int row, int t) {
      const T by_root = dot(grad, inner(), row, t), by_degree = dot(grad_inner, in(p_.y), row, t);
      block_of(p_.grad_degree, row)[t] = p_.root ? by_degree : by_degree + slope(row) * by_root;
      if (p_.root) block_of(p_.grad_root, row)[t] = by_root;
    });
  }

  DNSD_INLINE void mix_backward(T* sums) const {
    T *grad_z = array(3), *grad_mixed = z();
    const T *w1 = static_cast<const T*>(p_.w1), *w2 = static_cast<const T*>(p_.w2);
    find_z();
    each(rows_, columns(), [&](int row, int t) {
      const T by_root = dot(in(p_.y), z(), row, t);
      if (p_.root) block_of(p_.grad_root, row)[t] += by_root;
      else block_of(p_.grad_degree, row)[t] += slope(row) * by_root;
    });
    each(rows_, f_,
         [&](int row, int k) { grad_z[row * f_ + k] = root_times(in(p_.y), row, k, true); });
    barrier();
    each(f_, f_, [&](int t, int k) {
      const auto term = [&](int row) { return mixed()[row * f_ + t] * grad_z[row * f_ + k]; };
      sums[d_ * d_ + t * f_ + k] += own_sum<T>(rows_, term);
    });
    each(rows_, f_, [&](int row, int t) {
      const auto term = [&](int k) { return grad_z[row * f_ + k] * w2[t * f_ + k]; };
      grad_mixed[row * f_ + t] = own_sum<T>(f_, term);
    });
    barrier();
    each(d_, d_, [&](int s, int t) {
      sums[s * d_ + t] += own_sum<T>(rows_ / d_, [&](int node) {
        return dot_rows(grad_mixed, node * d_ + s, dropped(), node * d_ + t);
      });
    });
    each(p_.eps ? d_ : 0, [&](int s) {
      const T total = own_sum<T>(rows_ / d_, [&](int node) {
        return dot_rows(in(p_.grad_out), node * d_ + s, in(p_.x), node * d_ + s);
      });
      sums[d_ * d_ + f_ * f_ + 1 + s] += total * tanh_slope(leak(s));
    });
    each(rows_, f_, [&](int row, int k) {
      const int s = unsigned(row) % d_, at = row * f_ + k;
      const auto term = [&](int t) { return w1[t * d_ + s] * grad_mixed[at + (t - s) * f_]; };
      out(p_.out)[at] = (1 + leak(s)) * in(p_.grad_out)[at] + factor(at) * own_sum<T>(d_, term);
    });
  }

 private:
  DNSD_INLINE T* array(int k) const { return memory_ + k * pass_.room.batch * d_ * f_; }
  DNSD_INLINE T* inner() const { return array(0); }
  DNSD_INLINE T* dropped() const { return array(0); }
  DNSD_INLINE T* mixed() const { return array(1); }
  DNSD_INLINE T* z() const { return array(2); }
  DNSD_INLINE T* out(void* states) const { return static_cast<T*>(states) + first_row_ * f_; }
  DNSD_INLINE const T* in(const void* states) const { return out(const_cast<void*>(states)); }
  DNSD_INLINE T alpha() const { return *static_cast<const T*>(p_.alpha); }
  DNSD_INLINE T leak(int row) const {
    return p_.eps ? tanh(static_cast<const T*>(p_.eps)[unsigned(row) % d_]) : 0;
  }
  static DNSD_INLINE T elu(T x) { return x > 0 ? x : expm1(x); }

  // A row of D or S, or of their gradients, has d entries, or only the diagonal's.
  DNSD_INLINE int columns() const { return p_.root ? d_ : 1; }
  DNSD_INLINE T* block_of(const void* blocks, int row) const {
    return static_cast<T*>(const_cast<void*>(blocks)) + (first_row_ + row) * columns();
  }
  DNSD_INLINE T diagonal_root(int row) const { return 1 / sqrt(1 + *block_of(p_.degree, row)); }
  DNSD_INLINE T slope(int row) const {
    return -diagonal_root(row) / (2 * (1 + *block_of(p_.degree, row)));
  }

  DNSD_INLINE T times(const void* blocks, const T* x, int row, int k, bool transposed) const {
    if (!p_.root) return *block_of(blocks, row) * x[row * f_ + k];
    const int s = unsigned(row) % d_;
    const T* m = block_of(blocks, row - s);
    return own_sum<T>(d_, [&](int t) {
      return m[transposed ? t * d_ + s : s * d_ + t] * x[(row - s + t) * f_ + k];
    });
  }
  DNSD_INLINE T root_times(const T* x, int row, int k, bool transposed = false) const {
    return p_.root ? times(p_.root, x, row, k, transposed) : diagonal_root(row) * x[row * f_ + k];
  }

  DNSD_INLINE T dot_rows(const T* a, int row, const T* b, int other) const {
    return own_sum<T>(f_, [&](int k) { return a[row * f_ + k] * b[other * f_ + k]; });
  }
  // Entry t of that row of a b^T.
  DNSD_INLINE T dot(const T* a, const T* b, int row, int t) const {
    return dot_rows(a, row, b, p_.root ? row - int(unsigned(row) % d_) + t : row);
  }

  // The hash of cpu/dropout.h.
  DNSD_INLINE T factor(int at) const {
    if (!p_.seed) return 1;
    const std::uint64_t seed = *p_.seed;
    std::uint32_t hash = std::uint32_t((first_row_ * f_ + at) ^ seed) * 0x9e3779b1u;
    hash = ((hash ^ (hash >> 16)) + std::uint32_t(seed >> 32)) * 0x85ebca6bu;
    hash = (hash ^ (hash >> 13)) * 0xc2b2ae35u;
    return hash >= pass_.least ? pass_.scale : 0;
  }

  DNSD_INLINE void find_z() const {
    const T *w1 = static_cast<const T*>(p_.w1), *w2 = static_cast<const T*>(p_.w2);
    each(rows_ * f_, [&](int at) { dropped()[at] = factor(at) * in(p_.x)[at]; });
    barrier();
    each(rows_, f_, [&](int row, int k) {
      const int s = unsigned(row) % d_, at = row * f_ + k;
      const auto term = [&](int t) { return w1[s * d_ + t] * dropped()[at + (t - s) * f_]; };
      mixed()[at] = own_sum<T>(d_, term);
    });
    barrier();
    each(rows_, f_, [&](int row, int k) {
      const auto term = [&](int t) { return mixed()[row * f_ + t] * w2[t * f_ + k]; };
      z()[row * f_ + k] = own_sum<T>(f_, term);
    });
    barrier();
  }

  DNSD_INLINE void find_inner() const {
    each(rows_, f_, [&](int row, int k) {
      const int at = row * f_ + k;
      inner()[at] = times(p_.degree, in(p_.y), row, k, false) - in(p_.cross)[at];
    });
    barrier();
  }

  const Pass<T>& pass_;
  const NsdNodesProblem& p_;
  const int d_, f_, rows_;
  const Index first_row_;
  T* const memory_;
};

// Each number of a row of sums belongs to one lane and to one stage.
template <class T, Stage S>
DNSD_KERNEL void nsd_nodes(Pass<T> pass) {
  const NsdNodesProblem& p = pass.p;
  const int d = int(p.d), f = int(p.f), products = d * d + f * f;
  T* const memory = pass.room.template memory<false>();
  for (Index share = block(); share < pass.shares; share += blocks()) {
    T* const sums = static_cast<T*>(p.sums) + share * (products + 1 + (p.eps ? d : 0));
    if (S == Stage::finish_backward) each(1, [&](int) { sums[products] = 0; });
    if (S == Stage::mix_backward) {
      each(d * d, [&](int k) { sums[k] = 0; });
      each(f * f, [&](int k) { sums[d * d + k] = 0; });
      each(p.eps ? d : 0, [&](int k) { sums[products + 1 + k] = 0; });
    }
    for (Index first = share * pass.room.batch; first < p.nodes;
         first += Index(pass.shares) * pass.room.batch) {
      const NodeBatch<T> batch(pass, memory, first);
      if constexpr (S == Stage::mix) batch.mix();
      if constexpr (S == Stage::finish) batch.finish();
      if constexpr (S == Stage::finish_backward) batch.finish_backward(sums);
      if constexpr (S == Stage::mix_backward) batch.mix_backward(sums);
      barrier();
    }
  }
}

template <class T>
const char* run(const NsdNodesProblem& p, Call& call) {
  if (p.d * p.d + p.f * p.f >= Index(1) << 30) return "d and f are too large for this back end";
  Launcher launcher(call);
  Index blocks = p.sums ? call.count : std::min(p.nodes, kMostBlocks);
  const Room<T> room = launcher.room<T>(0, kStates * p.d * p.f, kMostNodes, blocks);
  if (!p.sums) blocks = std::min(blocks, ceiling(p.nodes, room.batch));
  const bool keeps = p.dropout < 1;
  const Pass<T> pass{p, room, int(p.sums ? call.count : blocks),
                     keeps ? std::uint32_t(p.dropout * 0x1p32) : 0,
                     keeps ? T(1 / (1 - p.dropout)) : 0};
  void (*const kernels[])(Pass<T>) = {nsd_nodes<T, Stage::mix>, nsd_nodes<T, Stage::finish>,
                                      nsd_nodes<T, Stage::finish_backward>,
                                      nsd_nodes<T, Stage::mix_backward>};
  launcher.run(kernels[int(p.stage)], blocks, pass, room);
  return launcher.error();
}

}  // namespace

DNSD_EXPORT const char* dnsd_nsd_nodes(const NsdNodesProblem* problem, Call* call) {
  if (call->type == Type::float64) return run<double>(*problem, *call);
  if (call->type == Type::float32) return run<float>(*problem, *call);
  return "an NSD layer runs in float32 or float64";
}

}  // namespace dnsd::gpu
