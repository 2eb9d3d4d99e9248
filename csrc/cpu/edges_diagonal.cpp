// The sums over edges for diagonal maps, in the layout of `Packing`. One loop does all of an edge's
// work, and nothing in it depends on d or f. Compiled once per instruction set.
#include "edge_features.h"
#include "elementary.h"

namespace dnsd::DNSD_ISA {
namespace {

// All but the last promise factored tables and no edge weights. With types alone the loop looks
// their terms up, which hides the wait for them. Any other terms are in `BlockFeatures`.
enum class Form { plain, with_types, with_terms, any };

template <class V>
Form form_of(const WalkView<Scalar<V>>& view) {
  if (!kSingle<V> || !view.factored || view.edge_weight) return Form::any;
  return view.edge_dim ? Form::with_terms : view.types ? Form::with_types : Form::plain;
}

// One group of stalks, at `table_at` in a table's row, and N vectors of the states from `state_at`
// on. N = 0 sums the degree. It `continues` if earlier vectors of the group have had their loop.
template <class V, Walk S, Form F, int N>
__attribute__((noinline)) void run_chunk(const WalkView<Scalar<V>>& shared, Block<Scalar<V>> block,
                                         const BlockFeatures<V>& features, Index table_at,
                                         Index state_at, bool continues) {
  using T = Scalar<V>;
  constexpr int lanes = kLanes<V>, kept = N ? N : 1;
  constexpr int ahead = N <= 3 ? 24 : 96 / (N + 1);  // edges
  constexpr bool sends = S == Walk::senders, backward = S != Walk::forward;
  constexpr bool quick = F != Form::any;
  const WalkView<T> view = shared;  // a copy that stores cannot be taken to change
  const Index pitch = view.pitch, stride = view.stride;
  constexpr bool reads_far = N > 0 || sends;
  const T* far_table = view.far_table + table_at;
  const T* far_states = reads_far ? view.far_states + state_at : nullptr;
  T* const far_sums = sends && block.far_sums ? block.far_sums + table_at : nullptr;
  const bool has_terms = F == Form::with_terms || (!quick && view.has_terms());
  const V* const terms = features.terms;
  V* const grad_terms = features.grad_terms;
  T* const type_sums = sends && F == Form::with_types ? view.type_sums(block.shared_sums) : nullptr;
  const Index first = block.first->begin;

  for (const Piece<T> piece : block) {
    const V mine = load<V>(view.near_table + piece.near * pitch + table_at);
    const T near_scale = view.node_scale(piece.near);
    V sums[kept] = {}, near[kept] = {}, grad_raw{};
    if constexpr (backward && (N > 0 || !sends)) {
#pragma GCC unroll 8
      for (int v = 0; v < kept; ++v)
        near[v] = load<V>(view.near_states + piece.near * stride + state_at + v * lanes);
    }

    for (Index e = piece.begin; e < piece.end; ++e) {
      const Index far = view.rows.other[e], later = view.far_node(e + ahead);
      __builtin_prefetch(far_table + later * pitch);
      if (reads_far) prefetch_row(far_states + later * stride, kept * lanes);
      if (far_sums) __builtin_prefetch(far_sums + later * pitch);

      const V theirs = load<V>(far_table + far * pitch);
      V p = sends ? theirs : mine, q = sends ? mine : theirs, maps;
      const Index of_type = F == Form::with_types ? view.type_row(e) + table_at : 0;
      if (quick || view.factored) {
        if (F == Form::with_types) q *= load<V>(view.type_table + of_type);
        if (has_terms) q *= terms[e - first];
        maps = (q - p) / (q + p);
      } else {
        maps = tanh(has_terms ? p + q + terms[e - first] : p + q);
      }
      const T scale = near_scale * view.node_scale(far);
      const V partner = N ? other_half(maps) : maps;
      const V weighted = (quick ? scale : view.weighted(scale, e)) * partner;

      V dot{};  // summed over a stalk's lanes, the gradient of its w a b; or twice that of w a a
      if constexpr (N == 0) {
        if (!backward) sums[0] += weighted * maps;
        else dot = sends ? load<V>(far_states + far * stride) : near[0];
      } else {
        const V factor = weighted * maps;
#pragma GCC unroll 8
        for (int v = 0; v < N; ++v) {
          const V state = load<V>(far_states + far * stride + v * lanes);
          if (S != Walk::receivers) sums[v] += factor * state;
          if (backward) dot = v ? dot + near[v] * state : near[v] * state;
        }
        if (backward) dot += other_half(dot);
      }

      if constexpr (backward) {
        const V by_raw = (weighted * tanh_slope(maps)) * dot;
        grad_raw += by_raw;
        if (sends && has_terms)
          grad_terms[e - first] = continues ? grad_terms[e - first] + by_raw : by_raw;
        if (sends && F == Form::with_types)
          store(type_sums + of_type, load<V>(type_sums + of_type) + by_raw);
        if (far_sums) store(far_sums + far * pitch, load<V>(far_sums + far * pitch) + by_raw);
        if (!quick && sends && view.grad_edge_weight)
          view.grad_edge_weight[view.rows.edge[e]] += scale / 2 * sum_lanes(maps * partner * dot);
      }
    }

    if constexpr (!backward || (sends && N > 0)) {
#pragma GCC unroll 8
      for (int v = 0; v < kept; ++v) {
        T* to = piece.state + state_at + v * lanes;
        store(to, sends && view.accumulate ? load<V>(to) + sums[v] : sums[v]);
      }
    }
    if (backward) store(piece.raw + table_at, load<V>(piece.raw + table_at) + grad_raw);
  }
}

template <class T>
class DiagonalKernel {
  using V = Vector<T>;
  static constexpr int kChunk = Packing<V>::kChunk;

 public:
  explicit DiagonalKernel(const WalkView<T>& view)
      : view_(view),
        form_(form_of<V>(view)),
        packing_(view.map.d, view.f),
        features_(view, packing_.vectors <= kChunk) {}

  void run(Block<T> block) const {
    const Index vectors = view_.sum == Sum::degree ? 0 : packing_.vectors;
    const bool has_terms = view_.has_terms() && form_ != Form::with_types;
    for (Index group = 0; group < packing_.groups; ++group) {
      const Index table_at = group * kLanes<V>;
      if (has_terms) features_.fill(block, table_at);
      if (view_.sum == Sum::degree) run_vectors(0, block, table_at, table_at);
      for (Index done = 0, chunks = parts_of(vectors, kChunk); chunks > 0; --chunks) {
        const Index n = (vectors - done) / chunks;
        run_vectors(n, block, table_at, (group * vectors + done) * kLanes<V>);
        done += n;
      }
      if (has_terms && block.shared_sums) features_.backward(block, table_at);
    }
  }

 private:
  template <int N = kChunk>
  void run_vectors(Index n, Block<T> block, Index table_at, Index state_at) const {
    if constexpr (N > 0)
      if (n < N) return run_vectors<N - 1>(n, block, table_at, state_at);
    if (view_.walk == Walk::forward) run_walk<Walk::forward, N>(block, table_at, state_at);
    else if (view_.sends) run_walk<Walk::senders, N>(block, table_at, state_at);
    else run_walk<Walk::receivers, N>(block, table_at, state_at);
  }

  template <Walk S, int N>
  void run_walk(Block<T> block, Index table_at, Index state_at) const {
    auto* loop = run_chunk<V, S, Form::any, N>;
    if constexpr (kSingle<V>) {
      if (form_ == Form::plain) loop = run_chunk<V, S, Form::plain, N>;
      if (form_ == Form::with_types) loop = run_chunk<V, S, Form::with_types, N>;
      if (form_ == Form::with_terms) loop = run_chunk<V, S, Form::with_terms, N>;
    }
    const bool continues = N > 0 && state_at > table_at * packing_.vectors;
    loop(view_, block, features_, table_at, state_at, continues);
  }

  const WalkView<T>& view_;
  const Form form_;
  const Packing<V> packing_;
  const BlockFeatures<V> features_;
};

}  // namespace

template <class T>
void walk_diagonal(const EdgeJob<T>& job, Threads threads) {
  run_walks<DiagonalKernel<T>>(job, threads);
}

template void walk_diagonal(const EdgeJob<float>&, Threads);
template void walk_diagonal(const EdgeJob<double>&, Threads);

}  // namespace dnsd::DNSD_ISA
