// The sums over edges that need no maps: of the weights, and of weighted rows as in a sparse matrix
// product. Compiled once per instruction set.
#include "walk.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
class IdentityKernel {
  using V = Vector<T>;
  static constexpr int kWidth = kLanes<V>;
  static constexpr int kBatch = 32;  // edges, whose rows stay in the first cache

 public:
  explicit IdentityKernel(const WalkView<T>& view) : view_(view) {}

  void run(Block<T> block) const {
    for (const Piece<T>& piece : block) {
      if (view_.sums_states && !view_.accumulate) clear(piece.state, view_.stride);
      if (view_.sum == Sum::cross) add_states(piece);
      else add_weights(piece);
    }
  }

 private:
  void add_weights(const Piece<T>& piece) const {
    const WalkView<T>& view = view_;
    if (!view.scale && !view.edge_weight) {
      if (!view.backward) piece.state[0] = T(piece.end - piece.begin);
      return;
    }
    double total = 0;
    for (Index e = piece.begin; e < piece.end; ++e) {
      const Index far = view.rows.other[e];
      const T scale = view.node_scale(piece.near) * view.node_scale(far);
      total += view.weighted(scale, e);
      if (view.grad_edge_weight)
        view.grad_edge_weight[view.rows.edge[e]] += scale / 2 * view.grad[far * view.stride];
    }
    if (!view.backward) piece.state[0] = T(total);
  }

  void add_states(const Piece<T>& piece) const {
    const WalkView<T>& view = view_;
    const Index channels = view.stride;
    const T near_scale = view.node_scale(piece.near);
    for (Index begin = piece.begin; begin < piece.end; begin += kBatch) {
      const Index count = smaller(piece.end - begin, kBatch);
      const std::int32_t* far = view.rows.other + begin;
      T factors[kBatch];
      for (Index e = 0; e < count; ++e) {
        prefetch_row(view.far_states + view.far_node(begin + e + kBatch) * channels, channels);
        factors[e] = view.weighted(near_scale * view.node_scale(far[e]), begin + e);
      }
      for (Index e = 0; view.grad_edge_weight && e < count; ++e)
        view.grad_edge_weight[view.rows.edge[begin + e]] +=
            near_scale * view.node_scale(far[e]) *
            row_dot(view.grad + far[e] * channels, view.x + piece.near * channels, channels);
      add_rows(piece.state, view.far_states, far, factors, count, channels);
    }
  }

  static DNSD_INLINE T row_dot(const T* a, const T* b, Index n) {
    V total{};
    over_vectors<V>(n, [&](Index k, auto lanes)
                           DNSD_LAMBDA { total += lanes.load(a + k) * lanes.load(b + k); });
    return sum_lanes(total);
  }

  // out [channels] += sum_e factors[e] rows[nodes[e]], in spans of up to Vectors vectors.
  template <int Vectors = 8>
  static DNSD_INLINE void add_rows(T* out, const T* rows, const std::int32_t* nodes,
                                   const T* factors, Index count, Index channels, Index k = 0) {
    const auto add_span = [&](auto lanes) DNSD_LAMBDA {
      V sums[Vectors] = {};
      for (Index e = 0; e < count; ++e) {
        const T* row = rows + nodes[e] * channels + k;
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) sums[v] += factors[e] * lanes.load(row + v * kWidth);
      }
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v)
        lanes.store(out + k + v * kWidth, lanes.load(out + k + v * kWidth) + sums[v]);
    };
    for (; k + Vectors * kWidth <= channels; k += Vectors * kWidth) add_span(Whole<V>());
    if (k == channels) return;
    if constexpr (Vectors > 1) add_rows<Vectors / 2>(out, rows, nodes, factors, count, channels, k);
    else with_prefix<V>(channels - k, add_span);
  }

  const WalkView<T> view_;
};

}  // namespace

template <class T>
void walk_identity(const EdgeJob<T>& job, Threads threads) {
  const WalkView<T> view(job, job.backward || job.transposed ? Walk::senders : Walk::forward);
  walk<IdentityKernel<T>>(view, threads, false);
}

template void walk_identity(const EdgeJob<float>&, Threads);
template void walk_identity(const EdgeJob<double>&, Threads);

}  // namespace dnsd::DNSD_ISA
