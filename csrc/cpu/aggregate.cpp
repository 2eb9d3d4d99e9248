// The aggregate on its own. Compiled once per instruction set.
#include "aggregation.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
class AggregateCall {
  using V = Vector<T>;
  using Worker = NodeWorker<V>;
  using Batch = NodeBatch<V>;

 public:
  AggregateCall(const AggregateProblem& p, Threads threads)
      : p_(p),
        threads_(threads),
        channels_(p.map.d * p.f),
        raws_(p.map.family == Family::given ? 0 : 4 * p.map.width) {}

  void run() {
    const Index width = p_.map.width;
    const Edges edges{p_.by_receiver, p_.by_sender,        p_.scale,
                      p_.edge_weight, p_.grad_edge_weight, p_.features};
    const SheafForm form{p_.map, p_.f, {{{0, width}, {2 * width, 3 * width}}, 1}, p_.backward};
    edges.clear_gradient(sizeof(T));
    Scratch scratch;
    if (p_.map.family != Family::diagonal && !p_.own && p_.cross == 1) {
      Sheaf<V> sheaf(edges, form, threads_, scratch);
      return run_in_place(sheaf);
    }
    Aggregation<V> sums(edges, form, p_.own, p_.cross, p_.x, p_.out, nullptr, threads_, scratch);
    put_raw(sums.sheaf);
    put_states(sums);
    if (p_.backward) sums.walk_back(), take_grad_state(sums), take_grad_raw(sums.sheaf);
    else sums.walk(), take_message(sums);
  }

 private:
  // The kernels read and write the user's states as they are.
  void run_in_place(Sheaf<V>& sheaf) const {
    const T* x = static_cast<const T*>(p_.x);
    put_raw(sheaf);
    sheaf.finish_tables();
    if (!p_.backward) return sheaf.cross(x, static_cast<T*>(p_.out));
    sheaf.cross_backward(x, static_cast<const T*>(p_.grad_out), static_cast<T*>(p_.out),
                         p_.accumulate);
    take_grad_raw(sheaf);
  }

  template <class Work>
  void over_all(Work work) const {
    over_nodes<V>(threads_, p_.by_receiver.count, p_.by_sender.count, work);
  }

  void put_raw(Sheaf<V>& sheaf) const {
    if (p_.map.family == Family::given) sheaf.give(p_.raw, p_.grad_raw);
    if (raws_ == 0) return;
    over_all([&](Worker& worker) {
      V* raw = worker.tile(raws_);
      worker.each([&](const Batch& nodes) {
        nodes.read(raw, p_.raw, raws_);
        sheaf.put_raw(nodes, raw);
      });
    });
  }

  void take_grad_raw(const Sheaf<V>& sheaf) const {
    if (raws_ == 0) return;
    over_all([&](Worker& worker) {
      V* grad = worker.tile(raws_);
      worker.each([&](const Batch& nodes) {
        clear(grad, raws_);
        sheaf.add_grad_raw(nodes, grad);
        nodes.write(p_.grad_raw, grad, raws_);
      });
    });
  }

  void put_states(const Aggregation<V>& sums) const {
    if (!p_.backward && (sums.sheaf.states.is_natural() || !p_.cross)) return;
    over_all([&](Worker& worker) {
      V *x = worker.tile(channels_), *grad = worker.tile(channels_);
      V* work = worker.tile(sums.work_size());
      worker.each([&](const Batch& nodes) {
        nodes.read(x, p_.x, channels_);
        sums.put_state(nodes, x);
        if (!p_.backward) return;
        if (p_.accumulate) nodes.read(grad, p_.out, channels_);
        else clear(grad, channels_);
        sums.put_grad_state(nodes, grad);
        if (nodes.first >= p_.by_receiver.count) return;
        nodes.read(grad, p_.grad_out, channels_);
        sums.put_grad(nodes, grad, x, work);
      });
    });
  }

  void take_message(const Aggregation<V>& sums) const {
    over_nodes<V>(threads_, p_.by_receiver.count, p_.by_receiver.count, [&](Worker& worker) {
      V *x = worker.tile(channels_), *message = worker.tile(channels_);
      V* work = worker.tile(sums.work_size());
      worker.each([&](const Batch& nodes) {
        if (p_.own) nodes.read(x, p_.x, channels_);
        sums.take_message(nodes, message, x, work);
        nodes.write(p_.out, message, channels_);
      });
    });
  }

  void take_grad_state(const Aggregation<V>& sums) const {
    over_all([&](Worker& worker) {
      V *grad = worker.tile(channels_), *work = worker.tile(sums.work_size());
      worker.each([&](const Batch& nodes) {
        sums.take_grad_state(nodes, grad, work);
        nodes.write(p_.out, grad, channels_);
      });
    });
  }

  const AggregateProblem& p_;
  const Threads threads_;
  const Index channels_, raws_;
};

}  // namespace

void run(const AggregateProblem& problem, bool is_double, Threads threads) {
  if (is_double) AggregateCall<double>(problem, threads).run();
  else AggregateCall<float>(problem, threads).run();
}

}  // namespace dnsd::DNSD_ISA
