// A whole DNSD layer, and its node update on its own. Compiled once per instruction set.
//
// Each direction is a pass over the nodes, a walk over the edges, and another pass.
#include "aggregation.h"
#include "update.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class V>
void run_update(const UpdateProblem& p, Threads threads) {
  const Index channels = p.d * p.f;
  const auto work = [&](NodeWorker<V>& worker) {
    NodeUpdate<V> update(p, worker);
    worker.each([&](const NodeBatch<V>& nodes) {
      nodes.read(update.x, p.x, channels);
      nodes.read(update.message, p.message, channels);
      if (!p.backward) return nodes.write(p.out, update.forward(nodes), channels);
      update.backward(nodes);
      nodes.write(p.out, update.grad, channels);
      nodes.write(p.grad_message, update.message, channels);
    });
  };
  over_nodes<V>(threads, p.nodes, p.nodes, work, static_cast<Scalar<V>*>(p.grad_parameters),
                p.backward ? parameter_count(p) : 0);
}

template <class T>
class DnsdLayer {
  using V = Vector<T>;
  using Worker = NodeWorker<V>;
  using Batch = NodeBatch<V>;

 public:
  DnsdLayer(const DnsdProblem& p, Threads threads)
      : p_(p),
        threads_(threads),
        receivers_(p.by_receiver.count),
        nodes_(p.by_sender.count),
        channels_(p.map.d * p.f),
        raws_(4 * p.map.width),
        edges_{p.by_receiver, p.by_sender, p.scale, p.edge_weight, p.grad_edge_weight, p.features},
        sums_(edges_, form(), p.own, p.cross, p.x, p.backward ? p.out : p.message,
              !p.backward && receivers_ == nodes_ ? p.out : nullptr, threads, scratch_),
        builders_{joined(p.source_weight, p.target_weight, raws_ / 2 * channels_),
                  joined(p.source_bias, p.target_bias, p.map.width), 2 * p.map.width, channels_},
        update_{p.backward,    receivers_,  p.map.d,       p.f,         p.odd,  p.as_printed,
                p.norm,        nullptr,     nullptr,       p.w1,        p.w2,   p.eps,
                p.gate_weight, p.gate_bias, p.norm_weight, p.norm_bias, p.keep, p.grad_out} {}

  void run() {
    if (p_.backward) backward();
    else forward();
  }

 private:
  SheafForm form() const {
    SheafForm form{p_.map, p_.f, {{{0, raws_ / 2}, {1, raws_ / 2 + 1}}, 2}, p_.backward};
    form.stages = &p_.stages;
    return form;
  }

  const T* joined(const void* first, const void* second, Index n) {
    T* both = take_as_is<T>(scratch_, 2 * n);
    copy(both, static_cast<const T*>(first), n), copy(both + n, static_cast<const T*>(second), n);
    return both;
  }

  // Reads x, and gives the walk what it needs of it.
  void put_nodes(const Batch& nodes, V* x, V* raw) const {
    nodes.read(x, p_.x, channels_);
    builders_.apply(nodes, raw, x);
    sums_.sheaf.put_raw(nodes, raw);
    sums_.put_state(nodes, x);
  }

  void forward() {
    over_nodes<V>(threads_, receivers_, nodes_, [&](Worker& worker) {
      V *x = worker.tile(channels_), *raw = worker.tile(raws_);
      worker.each([&](const Batch& nodes) { put_nodes(nodes, x, raw); });
    });
    sums_.walk();
    over_nodes<V>(threads_, receivers_, receivers_, [&](Worker& worker) {
      NodeUpdate<V> update(update_, worker);
      V* work = worker.tile(sums_.sheaf.degree_size());
      worker.each([&](const Batch& nodes) {
        nodes.read(update.x, p_.x, channels_);
        sums_.take_message(nodes, update.message, update.x, work);
        nodes.stash(p_.message, update.message, channels_);
        nodes.write(p_.out, update.forward(nodes), channels_);
      });
    });
  }

  void backward() {
    const auto update_backward = [&](Worker& worker) {
      NodeUpdate<V> update(update_, worker);
      V *raw = worker.tile(raws_), *work = worker.tile(sums_.sheaf.degree_size());
      worker.each([&](const Batch& nodes) {
        put_nodes(nodes, update.x, raw);
        if (nodes.first >= receivers_) {
          clear(update.grad, channels_);
          return sums_.put_grad_state(nodes, update.grad);
        }
        nodes.unstash(update.message, p_.message, channels_);
        update.backward(nodes);
        sums_.put_grad_state(nodes, update.grad);
        sums_.put_grad(nodes, update.message, update.x, work);
      });
    };
    const auto builders_backward = [&](Worker& worker) {
      V *grad = worker.tile(channels_), *grad_raw = worker.tile(raws_);
      V *work = worker.tile(sums_.work_size()), *bias_sums = builders_.bias_sums(worker);
      worker.each([&](const Batch& nodes) {
        sums_.take_grad_state(nodes, grad, work);
        clear(grad_raw, raws_);
        sums_.sheaf.add_grad_raw(nodes, grad_raw);
        builders_.backward(nodes, p_.x, grad_raw, grad, worker.sums(), bias_sums);
        nodes.write(p_.out, grad, channels_);
      });
    };
    T* totals = static_cast<T*>(p_.grad_parameters);
    const Index built = builders_.parameters();
    edges_.clear_gradient(sizeof(T));
    over_nodes<V>(threads_, receivers_, nodes_, update_backward, totals + built,
                  parameter_count(update_));
    sums_.walk_back();
    over_nodes<V>(threads_, receivers_, nodes_, builders_backward, totals, built);
  }

  const DnsdProblem& p_;
  const Threads threads_;
  const Index receivers_, nodes_, channels_, raws_;
  Scratch scratch_;
  const Edges edges_;
  Aggregation<V> sums_;
  const Projection<V> builders_;  // the source's, then the target's
  const UpdateProblem update_;
};

}  // namespace

void run(const UpdateProblem& problem, bool is_double, Threads threads) {
  if (is_double) run_update<Vector<double>>(problem, threads);
  else run_update<Vector<float>>(problem, threads);
}

void run(const DnsdProblem& problem, bool is_double, Threads threads) {
  if (is_double) DnsdLayer<double>(problem, threads).run();
  else DnsdLayer<float>(problem, threads).run();
}

}  // namespace dnsd::DNSD_ISA
