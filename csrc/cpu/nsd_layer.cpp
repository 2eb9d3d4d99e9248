// A whole NSD layer. Compiled once per instruction set.
//
// Each direction is three passes over the nodes, with a walk for the degrees and one for the states
// between them. What one pass leaves for the next is stashed in the place of the result.
#include <new>

#include "dropout.h"
#include "laplacian.h"
#include "weights.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
class NsdLayer {
  using V = Vector<T>;
  using Worker = NodeWorker<V>;
  using Batch = NodeBatch<V>;

 public:
  NsdLayer(const NsdProblem& p, Threads threads)
      : p_(p),
        threads_(threads),
        nodes_(p.by_sender.count),
        stalks_(p.map.d + p.add_lp + p.add_hp),
        channels_(stalks_ * p.f),
        edges_{p.by_receiver, p.by_sender, nullptr, p.edge_weight, p.grad_edge_weight, p.features},
        generator_{static_cast<const T*>(p.weight), static_cast<const T*>(p.bias),
                   table_width(p.map, p.stages), p.context},
        mask_(p.dropout, p.seed ? *p.seed : 0, channels_),
        alpha_(static_cast<const T*>(p.alpha)),
        squashed_eps_(take<T>(scratch_, stalks_)),
        parts_(take_as_is<Laplacian<V>>(scratch_, 3)) {
    for (Index s = 0; p.eps && s < stalks_; ++s)
      squashed_eps_[s] = tanh(splat<V>(static_cast<const T*>(p.eps)[s]))[0];
    T* kept = static_cast<T*>(p.degree);
    const auto add_part = [&](MapShape map, const Stages& stages, int sign, bool clamps) {
      SheafForm form{map, p.f, {{{0, 1}, {1, 0}}, 2}, p.backward, p.orthogonal, clamps};
      form.stages = &stages;
      form.packs = can_pack(stages);
      if (has_function(stages)) form.own = 1, form.cross = -1;
      const bool has_own_term = !p.adjacency && !has_function(stages);
      const LaplacianForm terms{has_own_term ? sign : -sign, has_own_term, p.detaches_roots};
      const auto* part =
          new (parts_ + part_count_++) Laplacian<V>(edges_, form, terms, kept, threads, scratch_);
      kept += nodes_ * part->sheaf.degree_size();
    };
    add_part(p.map, p.stages, 1, p.clamps);
    if (p.map.family == Family::given) parts_->sheaf.give(p.given, p.grad_given);
    // In a fixed stalk only a weight above 1 can make the clamp bind.
    const MapShape fixed{Family::identity, 1, 0, 1, false};
    if (p.add_lp) add_part(fixed, kNoStages, -1, p.clamps && p.edge_weight);
    if (p.add_hp) add_part(fixed, kNoStages, 1, p.clamps && p.edge_weight);
  }

  void run() {
    put_raw();
    if (p_.backward) backward();
    else forward();
  }

 private:
  // What the passes over the states work in.
  struct Tiles {
    Tiles(const NsdLayer& layer, Worker& worker, bool learns_weights)
        : mixer(worker, layer.p_.w1, layer.p_.w2, layer.stalks_, layer.p_.f, learns_weights),
          laplacian(worker, layer.p_.map.d, layer.p_.f, layer.parts_->sheaf.degree_is_matrix()),
          x(worker.tile(layer.channels_)),
          mixed(worker.tile(layer.channels_)),
          z(worker.tile(layer.channels_)),
          step(worker.tile(layer.channels_)) {}

    Mixer<V> mixer;
    LaplacianTiles<V> laplacian;
    V *x, *mixed, *z, *step;
  };

  // Calls visit(part, its first channel) for the learned stalks, and for each fixed one.
  template <class Visit>
  void each_part(Visit visit) const {
    for (Index k = 0, at = 0; k < part_count_; at += parts_[k++].channels) visit(parts_[k], at);
  }

  void put_raw() {
    over_nodes<V>(threads_, nodes_, nodes_, [&](Worker& worker) {
      V *u = worker.tile(p_.context), *raw = worker.tile(2 * generator_.width);
      worker.each([&](const Batch& nodes) {
        nodes.read(u, p_.u, p_.context);
        generator_.apply(nodes, raw, u);
        each_part([&](const auto& part, Index) { part.sheaf.put_raw(nodes, raw); });
      });
    });
    parts_->sheaf.finish_tables();
  }

  void drop(const Batch& nodes, V* state) const {
    const DropoutMask<V> mask = mask_;
    const Index first = nodes.first * channels_;
    for (Index k = 0, c = p_.seed ? channels_ : 0; k < c; ++k) state[k] *= mask.factors(first + k);
  }

  // t.mixed = W1 dropout(t.x), which leaves t.x dropped; and t.z = t.mixed W2 if that is wanted.
  void mix(const Batch& nodes, Tiles& t, bool wants_z = true) const {
    drop(nodes, t.x);
    t.mixer.mix_stalks(t.mixed, t.x);
    if (wants_z) t.mixer.mix_features(t.z, t.mixed);
  }

  void forward() {
    each_part([](const auto& part, Index) { part.walk_degree(); });
    over_nodes<V>(threads_, nodes_, nodes_, [&](Worker& worker) {
      Tiles t(*this, worker, false);
      worker.each([&](const Batch& nodes) {
        nodes.read(t.x, p_.x, channels_);
        mix(nodes, t);
        each_part([&](const auto& part, Index at) {
          part.put_state(nodes, t.z + at, t.step + at, t.laplacian);
        });
        nodes.stash(p_.out, t.step, channels_);
      });
    });
    each_part([](const auto& part, Index) { part.walk_cross(); });
    over_nodes<V>(threads_, nodes_, nodes_, [&](Worker& worker) {
      Tiles t(*this, worker, false);
      worker.each([&](const Batch& nodes) {
        V *x = t.x, *step = t.step, *cross = t.z;
        nodes.unstash(step, p_.out, channels_);
        each_part([&](const auto& part, Index at) {
          part.take_cross(nodes, step + at, cross + at, t.laplacian);
        });
        nodes.stash(p_.cross, cross, channels_);
        nodes.read(x, p_.x, channels_);
        for (Index s = 0, f = p_.f; s < stalks_; ++s) {
          const T residual = 1 + squashed_eps_[s], alpha = alpha_[alpha_of(s)];
          for (Index k = s * f; k < (s + 1) * f; ++k) x[k] = residual * x[k] - alpha * elu(step[k]);
        }
        nodes.write(p_.out, x, channels_);
      });
    });
  }

  void backward() {
    T* by_generator = static_cast<T*>(p_.grad_parameters);
    T* by_mixer = by_generator + generator_.parameters();
    const Index mixing = stalks_ * stalks_ + p_.f * p_.f;
    const auto pass = [&](void (NsdLayer::*work)(Worker&) const, T* totals, Index parameters) {
      over_nodes<V>(
          threads_, nodes_, nodes_, [&](Worker& worker) { (this->*work)(worker); }, totals,
          parameters);
    };
    edges_.clear_gradient(sizeof(T));
    pass(&NsdLayer::step_backward, by_mixer + mixing, p_.alphas + (p_.eps ? stalks_ : 0));
    each_part([](const auto& part, Index) { part.walk_back_cross(); });
    pass(&NsdLayer::state_backward, by_mixer, mixing);
    each_part([](const auto& part, Index) { part.walk_back_degree(); });
    pass(&NsdLayer::generator_backward, by_generator, generator_.parameters());
  }

  void step_backward(Worker& worker) const {
    Tiles t(*this, worker, false);
    V *grad = worker.tile(channels_), *grad_alpha = worker.lane_sums(0, p_.alphas);
    V* grad_eps = p_.eps ? worker.lane_sums(p_.alphas, stalks_) : nullptr;
    worker.each([&](const Batch& nodes) {
      nodes.read(t.x, p_.x, channels_);
      nodes.read(grad, p_.grad_out, channels_);
      for (Index s = 0, f = p_.f; grad_eps && s < stalks_; ++s)
        grad_eps[s] += tanh_slope(squashed_eps_[s]) * dot(grad + s * f, t.x + s * f, f);
      mix(nodes, t);
      V* cross = t.x;
      nodes.unstash(cross, p_.cross, channels_);
      each_part([&](const auto& part, Index at) {
        part.restore(nodes, t.step + at, t.z + at, cross + at, t.laplacian);
        for (Index f = p_.f, s = at / f; s < (at + part.channels) / f; ++s)
          grad_alpha[alpha_of(s)] += elu_backward(grad + s * f, t.step + s * f, alpha_of(s));
        part.put_grad(nodes, grad + at, t.laplacian);
      });
      nodes.stash(p_.out, grad, channels_);
    });
  }

  // Turns one stalk's gradient of -alpha ELU(step) into that of step, and returns that of alpha.
  V elu_backward(V* grad, const V* step, Index which_alpha) const {
    const T alpha = alpha_[which_alpha];
    V by_alpha{};
    for (Index k = 0, f = p_.f; k < f; ++k) {
      const V value = elu(step[k]);
      by_alpha -= grad[k] * value;
      grad[k] *= step[k] > 0 ? splat<V>(-alpha) : -alpha * (value + 1);
    }
    return by_alpha;
  }

  Index alpha_of(Index stalk) const { return p_.alphas > 1 ? stalk : 0; }

  void state_backward(Worker& worker) const {
    Tiles t(*this, worker, true);
    worker.each([&](const Batch& nodes) {
      nodes.read(t.x, p_.x, channels_);
      mix(nodes, t, !parts_->sheaf.is_constant());  // Z serves only the gradient of S
      V *grad_z = t.step, *grad_mixed = t.z, *grad_x = t.x, *grad = t.mixed;
      nodes.unstash(grad_z, p_.out, channels_);
      each_part([&](const auto& part, Index at) {
        part.take_grad(nodes, grad_z + at, t.z + at, t.laplacian);
      });
      t.mixer.features_backward(grad_mixed, t.mixed, grad_z);
      t.mixer.stalks_backward(grad_x, t.x, grad_mixed);
      drop(nodes, grad_x);
      nodes.read(grad, p_.grad_out, channels_);
      for (Index s = 0, f = p_.f; s < stalks_; ++s) {
        const T residual = 1 + squashed_eps_[s];
        for (Index k = s * f; k < (s + 1) * f; ++k) grad_x[k] += residual * grad[k];
      }
      nodes.write(p_.out, grad_x, channels_);
    });
  }

  void generator_backward(Worker& worker) const {
    V *grad_u = worker.tile(p_.context), *grad_raw = worker.tile(2 * generator_.width);
    V* bias_sums = generator_.bias_sums(worker);
    worker.each([&](const Batch& nodes) {
      clear(grad_u, p_.context), clear(grad_raw, 2 * generator_.width);
      parts_->sheaf.add_grad_raw(nodes, grad_raw);
      generator_.backward(nodes, p_.u, grad_raw, grad_u, worker.sums(), bias_sums);
      nodes.write(p_.grad_u, grad_u, p_.context);
    });
  }

  const NsdProblem& p_;
  const Threads threads_;
  const Index nodes_, stalks_, channels_;
  Scratch scratch_;
  const Edges edges_;
  const Projection<V> generator_;
  const DropoutMask<V> mask_;
  const T* const alpha_;
  T* const squashed_eps_;
  Laplacian<V>* const parts_;
  Index part_count_ = 0;
};

}  // namespace

void run(const NsdProblem& problem, bool is_double, Threads threads) {
  if (is_double) NsdLayer<double>(problem, threads).run();
  else NsdLayer<float>(problem, threads).run();
}

}  // namespace dnsd::DNSD_ISA
