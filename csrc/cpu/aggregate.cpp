// The aggregate on its own, with any stages. Compiled once per instruction set.
#include "aggregation.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
class AggregateCall {
  using V = Vector<T>;
  using Worker = NodeWorker<V>;
  using Batch = NodeBatch<V>;

 public:
  AggregateCall(const AggregateProblem& p, const Stages& stages, Threads threads)
      : p_(p),
        stages_(stages),
        threads_(threads),
        channels_(p.map.d * p.f),
        table_width_(table_width(p.map, stages)),
        raws_(4 * table_width_) {}

  void run() {
    const Edges edges{p_.by_receiver, p_.by_sender,        p_.scale,
                      p_.edge_weight, p_.grad_edge_weight, p_.features};
    SheafForm form{p_.map, p_.f, RawOrder::by_end(table_width_), p_.backward};
    form.clamps = stages_.root, form.stages = &stages_;
    form.packs = &stages_ == &kNoStages || (stages_.types && can_pack(stages_));
    form.own = p_.own, form.cross = p_.cross;
    const bool is_cross = !p_.own && p_.cross == 1;
    form.only_crosses = is_cross && !p_.accumulate;
    const bool is_packed = form.packs && p_.map.family == Family::diagonal &&
                           !Sheaf<V>::is_unpacked(edges, form);
    edges.clear_gradient(sizeof(T));
    Scratch scratch;
    if (has_function(stages_) || (is_cross && !is_packed)) {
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
    const T* root = static_cast<const T*>(stages_.root);
    if (!p_.backward) return sheaf.cross(x, static_cast<T*>(p_.out), root);
    sheaf.cross_backward(x, static_cast<const T*>(p_.grad_out), static_cast<T*>(p_.out),
                         p_.accumulate, root);
    take_grad_raw(sheaf);
    if (root)
      add_from_rows(stages_.grad_root, p_.map.d * p_.map.d, sheaf, &Sheaf<V>::add_grad_root);
    if (has_function(stages_) && p_.own)
      add_from_rows(p_.out, channels_, sheaf, &Sheaf<V>::add_grad_receivers);
  }

  // Adds to an array [nodes, n] what the walk has summed after the tables' gradients.
  void add_from_rows(void* array, Index n, const Sheaf<V>& sheaf,
                     void (Sheaf<V>::*add)(const Batch&, V*) const) const {
    over_all([&](Worker& worker) {
      V* grad = worker.tile(n);
      worker.each([&](const Batch& nodes) {
        nodes.read(grad, array, n);
        (sheaf.*add)(nodes, grad);
        nodes.write(array, grad, n);
      });
    });
  }

  template <class Work>
  void over_all(Work work) const {
    over_nodes<V>(threads_, p_.by_receiver.count, p_.by_sender.count, work);
  }

  void put_raw(Sheaf<V>& sheaf) const {
    if (p_.map.family == Family::given) sheaf.give(p_.raw, p_.grad_raw);
    if (raws_ == 0 && !has_function(stages_)) return;  // whose rows also hold the gradient of x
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
  const Stages& stages_;
  const Threads threads_;
  const Index channels_, table_width_, raws_;
};

}  // namespace

void run(const AggregateProblem& problem, bool is_double, Threads threads) {
  if (is_double) AggregateCall<double>(problem, kNoStages, threads).run();
  else AggregateCall<float>(problem, kNoStages, threads).run();
}

void run(const MessageProblem& problem, bool is_double, Threads threads) {
  if (is_double) AggregateCall<double>(problem.sum, problem.stages, threads).run();
  else AggregateCall<float>(problem.sum, problem.stages, threads).run();
}

}  // namespace dnsd::DNSD_ISA
