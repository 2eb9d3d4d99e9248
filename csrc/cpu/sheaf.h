// A sheaf on a graph for the length of one call: the nodes' tables from which the edge kernels
// build the maps, the layouts that those kernels want, and the walks.
#pragma once

#include "blocks.h"
#include "edges.h"
#include "elementary.h"
#include "layout.h"
// After the lane functions, which it uses.
#include "maps.h"

namespace dnsd::DNSD_ISA {

struct Edges {
  Rows by_receiver, by_sender;
  const void *scale, *edge_weight;
  void* grad_edge_weight;
  EdgeFeatures features;

  void clear_gradient(std::size_t number_bytes) const {
    if (grad_edge_weight) std::memset(grad_edge_weight, 0, count() * number_bytes);
    if (features.grad_attr)
      std::memset(features.grad_attr, 0, count() * features.size * number_bytes);
  }
  Index count() const { return by_sender.start[by_sender.count]; }
};

// In a tile of a node's raw values, value k of P (or Q) for A (or B) is at first[Q][B] + k * step.
struct RawOrder {
  Index first[2][2], step;

  // Pa, Pb, Qa, Qb, each of that width.
  static RawOrder by_end(Index width) { return {{{0, width}, {2 * width, 3 * width}}, 1}; }
};

inline constexpr Stages kNoStages{};

DNSD_INLINE bool has_function(const Stages& stages) {
  return stages.function != Function::none || stages.stalk_weight;
}

// Whether the diagonal kernel can run those stages.
DNSD_INLINE bool can_pack(const Stages& stages) {
  return !(stages.hidden || stages.skips_tanh || has_function(stages) || stages.root ||
           stages.ends != Ends::both);
}

struct SheafForm {
  MapShape map;
  Index f;
  RawOrder order;
  bool backward;
  bool orthogonal = false;  // take A^T A as I
  bool clamps = false;      // see EdgeJob::root
  bool packs = true;        // diagonal maps go to their own kernel, whose only stage is types
  const Stages* stages = &kNoStages;
  int own = 0, cross = 1;     // for a function on the edges
  bool only_crosses = false;  // it sums no degree, and adds to no gradient of x
};

template <class V>
class Sheaf {
  using T = Scalar<V>;

 public:
  Sheaf(const Edges& edges, const SheafForm& form, Threads threads, Scratch& scratch)
      : form_(form), features_(edges.features), threads_(threads), scratch_(scratch), job_{} {
    const MapShape& map = form.map;
    job_.by_receiver = edges.by_receiver, job_.by_sender = edges.by_sender;
    job_.map = map, job_.f = form.f;
    job_.scale = static_cast<const T*>(edges.scale);
    job_.edge_weight = static_cast<const T*>(edges.edge_weight);
    job_.grad_edge_weight = static_cast<T*>(edges.grad_edge_weight);
    const Stages& stages = *(job_.stages = form.stages);
    job_.own = form.own, job_.cross = form.cross, job_.pairs = 1;
    unit_ = form.orthogonal || map.family == Family::identity;
    unpacked_ = is_unpacked(edges, form);
    packed_ = form.packs && map.family == Family::diagonal && !unpacked_;
    table_width_ = table_width(map, stages);
    blocks_ = {map.d, form.f, degree_size(), degree_is_matrix()};
    if (packed_) lay_out_diagonal();
    else if (unpacked_) lay_out_unpacked();
    else lay_out_matrix();

    job_.pitch = tables_[0].size();
    if (has_function(stages) && form.own)
      receivers_ = Layout<V>(scratch, map.d * form.f, [](Index k) { return k; });
    job_.grad_pitch = job_.pitch + (form.clamps ? degrees.size() : receivers_.size());
    job_.p = p_ = rows(job_.pitch), job_.q = q_ = rows(job_.pitch);
    if (form.backward) {
      job_.grad_p = rows(job_.grad_pitch), job_.grad_q = rows(job_.grad_pitch);
      job_.shared_size = (job_.edge_dim + job_.types) * job_.pitch + later_parameters();
      job_.grad_shared = take<T>(scratch, job_.shared_size);
    }
    const bool tanh_is_first = starts_with_tanh(map.family) && !stages.skips_tanh &&
                               !stages.hidden && (packed_ || !job_.edge_dim);
    if (kSingle<V> && tanh_is_first && !map.gated && map.width > 0)
      sizes_ = take_as_is<std::uint8_t>(scratch, nodes());
  }

  // Whether its diagonal maps go to the kernel for sparse graphs.
  static bool is_unpacked(const Edges& edges, const SheafForm& form) {
    constexpr Index most_degree = 16;
    const bool has_terms = edges.features.size || form.stages->types;
    const bool is_plain = form.map.family == Family::diagonal && form.packs && !has_terms;
    return Unpacked::kExists<V> && is_plain && form.only_crosses &&
           Unpacked::fits(form.map.d, form.f) &&
           edges.count() <= most_degree * edges.by_sender.count;
  }

  Layout<V> states, degrees;

  // Room for n numbers of each node.
  T* rows(Index n) const { return take_as_is<T>(scratch_, nodes() * n); }

  // In place of tables: see EdgeJob::given.
  void give(const void* maps, void* grad) {
    job_.given = static_cast<const T*>(maps), job_.grad_given = static_cast<T*>(grad);
    if (grad) clear(job_.grad_given, job_.by_sender.start[nodes()] * job_.given_pitch());
  }

  // Whether neither its maps nor its weights take a gradient.
  bool is_constant() const {
    const bool has_no_tables = job_.map.family == Family::given || job_.map.width == 0;
    const bool learns_edges = job_.grad_given || job_.grad_edge_weight;
    return has_no_tables && !learns_edges && !has_function(*job_.stages);
  }

  // For every node, before `finish_tables`.
  __attribute__((noinline)) void put_raw(const NodeBatch<V>& batch, const V* raw) const {
    tables_[0].write(batch, p_, raw), tables_[1].write(batch, q_, raw);
    if (sizes_) note_sizes(batch, raw);
    if (!form_.backward) return;
    for (T* grad : {job_.grad_p, job_.grad_q})
      clear(batch.rows_of(grad, job_.grad_pitch), batch.count * job_.grad_pitch);
  }

  // With exponentials in the tables an edge costs a division in place of a tanh. That form errs by
  // 1e-7 however small the map is, and overflows for large values, so it is not always taken.
  __attribute__((noinline)) void finish_tables() {
    if (!sizes_) return;
    Index usual_a = 0, usual_b = 0, seen = 0;
    for (Index n = 0; n < nodes(); ++n)
      usual_a += sizes_[n] & kUsualA, usual_b += (sizes_[n] & kUsualB) >> 1, seen |= sizes_[n];
    job_.factored = !(seen & kLarge) && 2 * smaller(usual_a, usual_b) >= nodes();
    if (!job_.factored) return;
    const Index pitch = job_.pitch;
    if (!job_.edge_dim)
      for (T* row = type_table_; row < type_table_ + job_.types * pitch; row += kLanes<V>)
        store(row, exp_of_term(load<V>(row)));
    run_workers(threads_, parts_of(nodes(), kNodeBlock), [&](BlockQueue& queue) {
      for (Index block; queue.take(block);) {
        const Index first = block * kNodeBlock, count = smaller(kNodeBlock, nodes() - first);
        exponentiate(p_ + first * pitch, count * pitch, -1);
        exponentiate(q_ + first * pitch, count * pitch, 1);
      }
    });
  }

  // Adds to a tile in the order of put_raw's.
  void add_grad_raw(const NodeBatch<V>& batch, V* grad_raw) const {
    tables_[0].add(batch, grad_raw, job_.grad_p, job_.grad_pitch);
    tables_[1].add(batch, grad_raw, job_.grad_q, job_.grad_pitch);
  }

  void add_grad_root(const NodeBatch<V>& batch, V* grad_root) const {
    for (const T* grad : {job_.grad_p, job_.grad_q})
      degrees.add(batch, grad_root, grad + job_.pitch, job_.grad_pitch);
  }

  // After the backward walk of a function on the edges: what each node's state has as a receiver's.
  void add_grad_receivers(const NodeBatch<V>& batch, V* grad_x) const {
    receivers_.add(batch, grad_x, job_.grad_p + job_.pitch, job_.grad_pitch);
  }

  // The walks take rows in the layouts `states` and `degrees`, and are described at EdgeJob.
  void cross(const T* x, T* out, const T* root = nullptr) const {
    EdgeJob<T> job = job_;
    job.x = x, job.out = out, job.root = root;
    run(job, Sum::cross);
  }

  void cross_backward(const T* x, const T* grad, T* grad_x, bool accumulate,
                      const T* root = nullptr) const {
    EdgeJob<T> job = job_;
    job.x = x, job.grad = grad, job.out = grad_x, job.root = root;
    job.backward = true, job.accumulate = accumulate;
    run(job, Sum::cross);
  }

  // The gradient of x alone. The diagonal kernel sums the tables' as well.
  void cross_transposed(const T* grad, T* grad_x) const {
    if (packed_) return cross_backward(grad, grad, grad_x, false);
    EdgeJob<T> job = job_;
    job.grad = grad, job.out = grad_x, job.transposed = true;
    run(job, Sum::cross);
  }

  bool takes_pairs() const {
    return job_.map.family != Family::diagonal && job_.map.family != Family::identity;
  }

  // See EdgeJob::pairs. The arrays of x lie one after another, and so do those of grad.
  void cross_backward_of_pairs(const T* x, const T* grad, Index pairs, T* grad_x) const {
    EdgeJob<T> job = job_;
    job.x = x, job.grad = grad, job.out = grad_x, job.backward = true;
    job.pairs = pairs, job.pair_step = nodes() * states.size();
    run(job, Sum::cross);
  }

  void degree(T* out) const {
    EdgeJob<T> job = job_;
    job.out = out;
    run(job, degree_sum());
  }

  void degree_backward(const T* grad) const {
    EdgeJob<T> job = job_;
    job.grad = grad, job.backward = true;
    run(job, degree_sum());
  }

  // A node's degree, and any function of it, is a matrix [d, d], a diagonal [d] or one number.
  bool degree_is_matrix() const { return !unit_ && job_.map.family != Family::diagonal; }
  Index degree_size() const {
    return unit_ ? 1 : job_.map.d * (degree_is_matrix() ? job_.map.d : 1);
  }

  // out [d, f] = m x, or += with Add, for m like a degree.
  template <bool Add = false>
  void times(V* out, const V* m, const V* x) const {
    blocks_.template times<Add>(out, m, x);
  }

  // Adds the gradient of m in m x.
  void times_backward(V* grad_m, const V* grad, const V* x) const {
    blocks_.times_backward(grad_m, grad, x);
  }

  // Writes a degree's gradient for degree_backward, and overwrites the tile.
  void put_grad_degree(const NodeBatch<V>& batch, T* array, V* grad) const {
    const Index d = job_.map.d;
    if (degree_is_matrix()) {
      for (Index s = 0; s < d; ++s)
        for (Index k = 0; k <= s; ++k) grad[k * d + s] = grad[s * d + k] += grad[k * d + s];
    } else {
      for (Index k = 0; k < degree_size(); ++k) grad[k] *= 2;
    }
    degrees.write(batch, array, grad);
  }

 private:
  // A node's raw values: those of A, or of B, have a root mean square of 1/4 or more; one is 20 or
  // more (with edge features or types 10), or NaN.
  static constexpr unsigned kUsualA = 1, kUsualB = 2, kLarge = 4;

  Index nodes() const { return job_.by_sender.count; }
  Sum degree_sum() const { return unit_ ? Sum::weights : Sum::degree; }

  Index raw_at(int side, Index map, Index k) const {
    return form_.order.first[side][map] + k * form_.order.step;
  }

  void lay_out_matrix() {
    states = Layout<V>(job_.map.d * job_.f);
    degrees = Layout<V>(scratch_, degree_size(), [](Index k) { return k; });
    lay_out_tables(2 * table_width_, [](Index k) { return k; });
  }

  void lay_out_unpacked() {
    const Index d = job_.map.d, room = d > 4 ? 8 : 4;
    states = Layout<V>(d * job_.f);
    lay_out_tables(2 * room, [=](Index k) { return k % room < d ? k / room * d + k % room : -1; });
  }

  void lay_out_diagonal() {
    constexpr int lanes = kLanes<V>, half = lanes / 2;
    const Index d = job_.map.d, f = job_.f;
    const Packing<V> packing(d, f);
    const auto repeat_of = [&](Index k) { return k % half / packing.stalks; };
    const auto stalk_of = [&](Index group, Index k) {
      const Index stalk = group * packing.stalks + k % half % packing.stalks;
      return repeat_of(k) < packing.repeats && stalk < d ? stalk : -1;
    };
    const Index pitch = packing.groups * lanes;
    states = Layout<V>(scratch_, pitch * packing.vectors, [&](Index k) {
      const Index span = packing.vectors * lanes, stalk = stalk_of(k / span, k);
      const Index feature = k % span / half * packing.repeats + repeat_of(k);
      return stalk >= 0 && feature < f ? stalk * f + feature : -1;
    });
    degrees = Layout<V>(scratch_, pitch, [&](Index k) {
      return k % lanes < packing.stalks ? stalk_of(k / lanes, k) : -1;
    });
    lay_out_tables(pitch, [&](Index k) {
      const Index stalk = stalk_of(k / lanes, k);
      return stalk >= 0 ? k % lanes / half * d + stalk : -1;
    });
  }

  // Place k of a table's row holds entry(k) of A's and B's raw values [2, width], unless negative.
  template <class Entry>
  void lay_out_tables(Index n, Entry entry) {
    const Index width = table_width_, size = features_.size;
    for (int side = 0; side < 2; ++side)
      tables_[side] = Layout<V>(scratch_, n, [&](Index k) {
        const Index at = entry(k);
        return at < 0 ? at : raw_at(side, at >= width, at < width ? at : at - width);
      });
    const Stages& stages = *form_.stages;
    if (n == 0 || (size == 0 && stages.types == 0)) return;
    entries_ = Layout<V>(scratch_, n, entry);
    job_.types = stages.types, job_.edge_type = stages.edge_type;
    job_.type_table = type_table_ = take<T>(scratch_, stages.types * entries_.size());
    each_of_types([&](Index ours, Index given) {
      type_table_[ours] = static_cast<const T*>(stages.type_rows)[given];
    });
    T* linear = take<T>(scratch_, size * entries_.size());
    each_linear([&](Index ours, Index given) {
      linear[ours] = static_cast<const T*>(features_.linear)[given];
    });
    job_.edge_dim = size, job_.attr = static_cast<const T*>(features_.attr), job_.linear = linear;
    job_.grad_attr = static_cast<T*>(features_.grad_attr);
  }

  // Calls visit(a place in the job's `linear`, the place in the features' that it holds).
  template <class Visit>
  void each_linear(Visit visit) const {
    for (Index row = 0, pitch = entries_.size(); row < features_.size; ++row)
      for (Index k = 0; k < pitch; ++k)
        if (const Index at = entries_.source(k); at >= 0)
          visit(row * pitch + k, at * features_.size + row);
  }

  // The same for the job's `type_table` and the stages' `type_rows`.
  template <class Visit>
  void each_of_types(Visit visit) const {
    for (Index row = 0, pitch = entries_.size(); row < job_.types; ++row)
      for (Index k = 0; k < pitch; ++k)
        if (const Index at = entries_.source(k); at >= 0)
          visit(row * pitch + k, row * 2 * table_width_ + at);
  }

  // The stages' parameters: those of the types, and the others.
  Index type_parameters() const { return form_.stages->types * 2 * table_width_; }
  Index later_parameters() const { return form_.stages->parameters - type_parameters(); }

  void note_sizes(const NodeBatch<V>& batch, const V* raw) const {
    const Index width = job_.map.width;
    Bits<V> found{};
    for (int map = 0; map < 2; ++map) {
      V total{}, peak{};
      for (Index k = 0; k < width; ++k) {
        const V p = raw[raw_at(0, map, k)], q = raw[raw_at(1, map, k)], squares = p * p + q * q;
        total += squares, peak = squares > peak ? squares : peak;
      }
      found |= Bits<V>(total >= T(width) / 16) & (map ? kUsualB : kUsualA);
      found |= ~Bits<V>((peak < T(job_.has_terms() ? 100 : 400)) & (total == total)) & kLarge;
    }
    for (int lane = 0; lane < batch.count; ++lane) sizes_[batch.first + lane] = found[lane];
  }

  // values = e^(2 sign values)
  static void exponentiate(T* values, Index n, T sign) {
    for (Index k = 0; k < n; k += kLanes<V>)
      store(values + k, exp_of_twice(sign * load<V>(values + k)));
  }

  void run(EdgeJob<T>& job, Sum sum) const {
    job.sum = sum, job.stride = (sum == Sum::cross ? states : degrees).size();
    const bool no_maps = sum == Sum::weights || job.map.family == Family::identity;
    if constexpr (Unpacked::kExists<V>)
      if (unpacked_) return walk_unpacked(job, threads_);
    if (sum == Sum::cross && has_function(*job.stages)) walk_function(job, threads_);
    else if (no_maps && !job.map.gated && !job.root) walk_identity(job, threads_);
    else if (packed_) walk_diagonal(job, threads_);
    else walk_matrix(job, threads_);
    if (!job.backward) return;
    each_linear([&](Index ours, Index given) {
      static_cast<T*>(features_.grad_linear)[given] += job.grad_shared[ours];
    });
    T* const of_stages = static_cast<T*>(job.stages->grad_parameters);
    each_of_types([&](Index ours, Index given) {
      of_stages[given] += job.type_sums(job.grad_shared)[ours];
    });
    for (Index k = 0; k < later_parameters(); ++k)
      of_stages[type_parameters() + k] += job.stage_sums(job.grad_shared)[k];
    clear(job.grad_shared, job.shared_size);
  }

  const SheafForm form_;
  const EdgeFeatures features_;
  const Threads threads_;
  Scratch& scratch_;
  EdgeJob<T> job_;
  bool unit_, packed_, unpacked_;
  Index table_width_;  // a node's values of P, or of Q, for one map
  Blocks<V> blocks_;
  Layout<V> tables_[2], entries_, receivers_;
  T *p_, *q_, *type_table_ = nullptr;
  std::uint8_t* sizes_ = nullptr;  // of each node's raw values; null if they cannot be factored
};

}  // namespace dnsd::DNSD_ISA
