// The weighted L1 distance between each edge's two ends. Compiled once per instruction set.
#include "nodes.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
class Distance {
  using V = Vector<T>;

 public:
  explicit Distance(const DistanceProblem& p)
      : p_(p),
        x_(static_cast<const T*>(p.x)),
        weight_(static_cast<const T*>(p.weight)),
        grad_out_(static_cast<const T*>(p.grad_out)),
        out_(static_cast<T*>(p.out)) {}

  void run(Threads threads) const {
    const auto work = [&](NodeWorker<V>& worker) {
      worker.each([&](const NodeBatch<V>& nodes) {
        for (Index node = nodes.first; node < nodes.first + nodes.count; ++node)
          p_.backward ? backward(node, worker.sums()) : forward(node);
      });
    };
    const Index nodes = p_.by_sender.count, parameters = p_.backward ? p_.width : 0;
    over_nodes<V>(threads, nodes, nodes, work, static_cast<T*>(p_.grad_weight), parameters);
  }

 private:
  void forward(Index node) const {
    const Rows& rows = p_.by_receiver;
    const Index width = p_.width;
    for (Index e = rows.start[node]; e < rows.start[node + 1]; ++e) {
      const T *own = x_ + node * width, *other = x_ + rows.other[e] * width;
      V total{};
      over_vectors<V>(width, [&](Index k, auto lanes) DNSD_LAMBDA {
        const V difference = lanes.load(own + k) - lanes.load(other + k);
        total += lanes.load(weight_ + k) * (difference < 0 ? -difference : difference);
      });
      out_[rows.edge[e]] = sum_lanes(total);
    }
  }

  // The distance is the same from either end, so a node's edges count alike in both directions.
  void backward(Index node, T* grad_weight) const {
    const Index width = p_.width;
    over_vectors<V>(width, [&](Index k, auto lanes) DNSD_LAMBDA {
      const V own = lanes.load(x_ + node * width + k);
      V by_own{}, by_weight{};
      const auto add_edges = [&](const Rows& rows) DNSD_LAMBDA {
        for (Index e = rows.start[node]; e < rows.start[node + 1]; ++e) {
          const V difference = own - lanes.load(x_ + rows.other[e] * width + k);
          const V grad = splat<V>(grad_out_[rows.edge[e]]);
          const V signed_grad = (difference > 0 ? grad : V{}) - (difference < 0 ? grad : V{});
          by_own += signed_grad, by_weight += signed_grad * difference;
        }
      };
      add_edges(p_.by_receiver), add_edges(p_.by_sender);
      lanes.store(out_ + node * width + k, lanes.load(weight_ + k) * by_own);
      lanes.store(grad_weight + k, lanes.load(grad_weight + k) + by_weight / 2);
    });
  }

  const DistanceProblem& p_;
  const T *const x_, *const weight_, *const grad_out_;
  T* const out_;
};

}  // namespace

void run(const DistanceProblem& problem, bool is_double, Threads threads) {
  if (is_double) Distance<double>(problem).run(threads);
  else Distance<float>(problem).run(threads);
}

}  // namespace dnsd::DNSD_ISA
