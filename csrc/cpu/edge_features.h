// The terms that edge features add to the raw values, and their backward pass, for each of the edge
// kernels. For the diagonal kernel those of the edges' types are among them.
#pragma once

#include "edge_batch.h"
#include "elementary.h"

namespace dnsd::DNSD_ISA {

// For the diagonal kernel: one vector of a table for each edge of a block, before and after the
// loops over the block. Those then depend on edge_dim as little as on d and f.
template <class V>
class BlockFeatures {
  using T = Scalar<V>;
  static constexpr int kSlab = kLanes<V> < 8 ? kLanes<V> : 8;  // features in registers at a time
  // In edges. The exponentials lag, so that they need not wait for the sums.
  static constexpr Index kAhead = 64, kBehind = 16;

 public:
  // If a block takes one loop, that writes the gradients over the terms.
  BlockFeatures(const WalkView<T>& view, bool one_loop) : view_(view) {
    if (!view.has_terms()) return;
    if (view.types) type_rows_ = take_as_is<Index>(scratch_, smaller(kWalkBlock, view.edges));
    terms = take_as_is<V>(scratch_, smaller(kWalkBlock, view.edges));
    grad_terms = one_loop ? terms : take_as_is<V>(scratch_, smaller(kWalkBlock, view.edges));
  }

  V* terms = nullptr;   // with factored tables, e^(2 term)
  V* grad_terms = nullptr;  // the terms' gradient, for the loops to write

  void fill(Block<T> block, Index table_at) const {
    if (view_.types) fill_from_types(block, table_at);
    over_slabs([&](auto slab, Index k) {
      if constexpr (kSingle<V>)
        if (view_.factored && k + slab() == view_.edge_dim)
          return fill_slab<slab(), true>(block, table_at, k);
      fill_slab<slab(), false>(block, table_at, k);
    });
  }

  void backward(Block<T> block, Index table_at) const {
    if (view_.types) types_backward(block, table_at);
    over_slabs([&](auto slab, Index k) { slab_backward<slab()>(block, table_at, k); });
  }

 private:
  // The first group of stalks looks the types up, for all groups.
  __attribute__((noinline)) void fill_from_types(Block<T> block, Index table_at) const {
    const WalkView<T> view = view_;  // a copy that stores cannot be taken to change
    const Index first = block.first->begin, n = block.edges();
    Index* const rows = type_rows_;
    V* const out = terms;
    if (table_at == 0)
      for (Index e = 0; e < n; ++e) rows[e] = view.type_row(first + e);
    for (Index e = 0; e < n; ++e) out[e] = load<V>(view.type_table + rows[e] + table_at);
  }

  // A run of one type is summed in a register, or each addition would wait for the last store.
  __attribute__((noinline)) void types_backward(Block<T> block, Index table_at) const {
    T* const sums = view_.type_sums(block.shared_sums) + table_at;
    const Index* const rows = type_rows_;
    const V* const grads = grad_terms;
    const Index n = block.edges();
    Index e = 0;
    const auto add = [&](Index row, V value) DNSD_LAMBDA {
      store(sums + row, load<V>(sums + row) + value);
    };
    for (; e + 4 <= n; e += 4) {
      const Index row = rows[e];
      if (((rows[e + 1] ^ row) | (rows[e + 2] ^ row) | (rows[e + 3] ^ row)) == 0)
        add(row, (grads[e] + grads[e + 1]) + (grads[e + 2] + grads[e + 3]));
      else
        for (Index k = e; k < e + 4; ++k) add(rows[k], grads[k]);
    }
    for (; e < n; ++e) add(rows[e], grads[e]);
  }

  template <int N = kSlab, class Body>
  DNSD_INLINE void over_slabs(Body body, Index k = 0) const {
    for (; k + N <= view_.edge_dim; k += N) body(std::integral_constant<int, N>(), k);
    if constexpr (N > 1) over_slabs<N / 2>(body, k);
  }

  template <int N>
  DNSD_INLINE void load_linear(V* linear, Index table_at, Index first) const {
#pragma GCC unroll 8
    for (int k = 0; k < N; ++k)
      linear[k] = load<V>(view_.linear + (first + k) * view_.pitch + table_at);
  }

  template <int N, bool Exponentiates>
  __attribute__((noinline)) void fill_slab(Block<T> block, Index table_at, Index first) const {
    const std::int32_t* edge = view_.rows.edge + block.first->begin;
    const Index size = view_.edge_dim, n = block.edges();
    const Index ahead = smaller(kAhead, view_.edges - block.first->begin - n);
    const T* attr = view_.attr + first;
    V linear[N], *out = terms;
    load_linear<N>(linear, table_at, first);
    const bool continues = first || view_.types;
    const auto exponentiate = [&](Index e) DNSD_LAMBDA {
      if constexpr (Exponentiates) out[e] = exp_of_term(out[e]);
    };
    for (Index e = 0; e < n; ++e) {
      const T* row = attr + edge[e] * size;
      __builtin_prefetch(attr + edge[e + ahead] * size, 0, 2);
      V total = continues ? out[e] : V{};
#pragma GCC unroll 8
      for (int k = 0; k < N; ++k) total += row[k] * linear[k];
      out[e] = total;
      if (e >= kBehind) exponentiate(e - kBehind);
    }
    for (Index e = larger(n - kBehind, 0); e < n; ++e) exponentiate(e);
  }

  template <int N>
  __attribute__((noinline)) void slab_backward(Block<T> block, Index table_at, Index first) const {
    using Slab = Vector<T, N * sizeof(T)>;
    const std::int32_t* edge = view_.rows.edge + block.first->begin;
    const Index size = view_.edge_dim, n = block.edges();
    const T* attr = view_.attr + first;
    const V* grads = grad_terms;
    T* const grad_attr = view_.grad_attr;
    V sums[N] = {}, linear[N];
    for (Index e = 0; e < n; ++e) {
      const T* row = attr + edge[e] * size;
      if (grad_attr) __builtin_prefetch(grad_attr + edge[e] * size + first);
#pragma GCC unroll 8
      for (int k = 0; k < N; ++k) sums[k] += row[k] * grads[e];
    }
#pragma GCC unroll 8
    for (int k = 0; k < N; ++k) {
      T* to = block.shared_sums + (first + k) * view_.pitch + table_at;
      store(to, load<V>(to) + sums[k]);
    }

    if (!grad_attr) return;
    load_linear<N>(linear, table_at, first);
    for (Index e = 0; e < n; ++e) {
#pragma GCC unroll 8
      for (int k = 0; k < N; ++k) sums[k] = linear[k] * grads[e];
      const V totals = sum_each<N>(sums);
      T* row = grad_attr + edge[e] * size + first;
      store(row, load<Slab>(row) + load<Slab>(reinterpret_cast<const T*>(&totals)));
    }
  }

  const WalkView<T>& view_;
  Scratch scratch_;
  Index* type_rows_ = nullptr;  // for each edge of the block, where its type's row starts
};

// For the matrix kernel, with an edge in each lane. It reads the first `raws` of the raw values.
template <class V>
class BatchFeatures {
  using T = Scalar<V>;

 public:
  BatchFeatures(const WalkView<T>& view, Index raws)
      : view_(view), size_(view.edge_dim), raws_(raws) {
    if (!size_) return;
    attr_ = take<V>(scratch_, size_);
    if (view.sends) sums_ = take<V>(scratch_, size_ * raws);
  }

  void add_terms(const EdgeBatch<V>& batch, V* raw) {
    batch.positions(positions_);
    gather(attr_, size_, view_.attr, positions_, size_);
    product<true>(raw, row_major(attr_, size_), row_major(view_.linear, view_.pitch), 1, raws_,
                  size_);
  }

  // After add_terms. The gradient is weight * grad_raw.
  void backward(const EdgeBatch<V>& batch, const V* grad_raw, V weight) {
    weight = batch.used_lanes(weight);
    for (Index k = 0; k < size_; ++k) attr_[k] *= weight;
    product<true>(sums_, row_major(attr_, 1), row_major(grad_raw, raws_), size_, raws_, 1);
    if (!view_.grad_attr) return;
    product(attr_, row_major(grad_raw, raws_), transposed(view_.linear, view_.pitch), 1, size_,
            raws_);
    scatter_add(view_.grad_attr, positions_, size_, batch.count, attr_, size_, weight);
  }

  void end_block(T* shared_sums) const {
    for (Index k = 0; k < size_; ++k)
      add_lanes(shared_sums + k * view_.pitch, sums_ + k * raws_, raws_);
    clear(sums_, size_ * raws_);
  }

 private:
  const WalkView<T>& view_;
  const Index size_, raws_;
  Scratch scratch_;
  V *attr_ = nullptr, *sums_ = nullptr;
  Index positions_[kLanes<V>];
};

}  // namespace dnsd::DNSD_ISA
