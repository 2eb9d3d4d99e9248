// The sum of w A^T B X_j for diagonal maps, on states as the user has them. An edge costs more here
// than in edges_diagonal.cpp, but no state is packed first, which pays on a sparse graph. Compiled
// once per instruction set.
//
// The lanes are stalks for the maps, and features for the states. A whole state stays in registers.
#include "elementary.h"
#include "walk.h"

namespace dnsd::DNSD_ISA {

#ifdef __AVX2__
namespace {

using V = Vector<float, 32>;
constexpr int kWidth = kLanes<V>, kHalf = kWidth / 2;

struct LowerHalfTwice {
  static constexpr unsigned source(int lane, int, int) { return lane % kHalf; }
};

// D stalks of N vectors each, whose last ones are full if kWhole. See `Unpacked` for the tables.
template <int D, int N, bool kWhole, bool kBackward>
__attribute__((noinline)) void run_block(const WalkView<float>& shared, Block<float> block) {
  constexpr int parts = D > kHalf ? 2 : 1, ahead = 16;  // vectors in a table's row; edges
  const WalkView<float> view = shared;  // a copy that stores cannot be taken to change
  const Index f = kWhole ? N * kWidth : view.f, channels = D * f, pitch = view.pitch;
  const Prefix<V> last(f - (N - 1) * kWidth);
  const auto offset = [=](int v) DNSD_LAMBDA { return v / N * f + v % N * kWidth; };
  const auto read = [=](const float* state, int v) DNSD_LAMBDA {
    return kWhole || v % N < N - 1 ? load<V>(state + offset(v)) : last.load(state + offset(v));
  };
  // By sender, factored tables give the negatives of both maps.
  const float sign = view.factored && view.sends ? -1 : 1;

  for (const Piece<float> piece : block) {
    const float* mine = view.near_table + piece.near * pitch;
    const float* near = kBackward ? view.near_states + piece.near * channels : nullptr;
    const float near_scale = view.node_scale(piece.near);
    V sums[D * N] = {}, grad_raw[parts] = {};

    for (Index e = piece.begin; e < piece.end; ++e) {
      const Index far = view.rows.other[e], later = view.far_node(e + ahead);
      const float* state = view.far_states + far * channels;
      __builtin_prefetch(view.far_table + later * pitch);
      prefetch_row(view.far_states + later * channels, D * N * kWidth);

      V maps[parts], partners[parts];
      for (int k = 0; k < parts; ++k) {
        const V a = load<V>(mine + k * kWidth);
        const V b = load<V>(view.far_table + far * pitch + k * kWidth);
        maps[k] = view.factored ? (b - a) / (b + a) : tanh(a + b);
      }
      if constexpr (parts == 1) partners[0] = other_half(maps[0]);
      else partners[0] = maps[1], partners[1] = maps[0];
      const float scale = near_scale * view.node_scale(far), weight = view.weighted(scale, e);
      float factors[kWidth];
      store(factors, weight * maps[0] * partners[0]);
      asm("" : "+m"(factors));  // loads spread them over the lanes more cheaply than shuffles

      V products[D];
#pragma GCC unroll 10
      for (int v = 0; v < D * N; ++v) {
        const V values = read(state, v);
        sums[v] += factors[v / N] * values;
        if constexpr (kBackward) {
          const V term = read(near, v) * values;
          products[v / N] = v % N ? products[v / N] + term : term;
        }
      }
      if constexpr (kBackward) {
        V dots = sum_each<D>(products);
        if (view.grad_edge_weight)
          view.grad_edge_weight[view.rows.edge[e]] +=
              scale * sum_lanes(maps[0] * partners[0] * dots);
        if (parts == 1) dots = shuffle<LowerHalfTwice>(dots, dots);
        for (int k = 0; k < parts; ++k) {
          const V by_raw = (sign * weight * partners[k] * tanh_slope(maps[k])) * dots;
          grad_raw[k] += by_raw;
          if (!block.far_sums) continue;
          float* to = block.far_sums + far * pitch + k * kWidth;
          __builtin_prefetch(block.far_sums + later * pitch);
          store(to, load<V>(to) + by_raw);
        }
      }
    }

    for (int k = 0; kBackward && k < parts; ++k)
      store(piece.raw + k * kWidth, load<V>(piece.raw + k * kWidth) + grad_raw[k]);
    if (!view.sums_states) continue;
    // Masked stores are slow, so a vector may run on into the next stalk, which comes after it.
#pragma GCC unroll 10
    for (int v = 0; v < D * N; ++v) {
      if (kWhole || offset(v) + kWidth <= channels) store(piece.state + offset(v), sums[v]);
      else last.store(piece.state + offset(v), sums[v]);
    }
  }
}

class UnpackedKernel {
 public:
  explicit UnpackedKernel(const WalkView<float>& view) : view_(view), loop_(choose(view)) {}

  void run(Block<float> block) const { loop_(view_, block); }

 private:
  using Loop = void (*)(const WalkView<float>&, Block<float>);

  template <int N = Unpacked::kLongest, int D = Unpacked::most_stalks(N)>
  static Loop choose(const WalkView<float>& view) {
    if constexpr (N > 1)
      if (parts_of(view.f, kWidth) < N) return choose<N - 1>(view);
    if constexpr (D > 1)
      if (view.map.d < D) return choose<N, D - 1>(view);
    if (view.f % kWidth == 0)
      return view.backward ? run_block<D, N, true, true> : run_block<D, N, true, false>;
    return view.backward ? run_block<D, N, false, true> : run_block<D, N, false, false>;
  }

  const WalkView<float>& view_;
  const Loop loop_;
};

}  // namespace

void walk_unpacked(const EdgeJob<float>& job, Threads threads) {
  run_walks<UnpackedKernel>(job, threads);
}
#endif

}  // namespace dnsd::DNSD_ISA
