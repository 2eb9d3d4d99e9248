// The inverse roots, with and without I. Compiled once per instruction set.
#include "elementary.h"
#include "nodes.h"
// After the lane functions, which it uses.
#include "../inverse_root.h"

namespace dnsd::DNSD_ISA {
namespace {

// D^(-1/2). An eigenvalue is `kept`, or else it is replaced by the floor, or without one left out.
template <class V>
class BareRoot : public Jacobi<V> {
 public:
  template <class Allocate>
  BareRoot(const BareRootProblem& p, Allocate tile)
      : Jacobi<V>(p.d, tile), cut_(p.cut), floor_(p.floor), inverses_(tile(p.d)) {}

  const V* forward() {
    find_inverses();
    return this->assemble([&](Index k, V value) { return value * inverses_[k]; });
  }

  const V* backward() {
    find_inverses();
    return this->assemble_backward(
        [&](Index s, Index k, V value) { return value * divided_difference(s, k); });
  }

 private:
  auto is_low(V eigenvalue) const {
    return floor_ > 0 ? eigenvalue < floor_ : eigenvalue <= least_;
  }

  void find_inverses() {
    V trace{}, largest{};
    for (Index k = 0; k < this->d_; ++k) trace += magnitude(this->diagonal(k));
    this->diagonalise(V{}, trace > 0 ? trace : splat<V>(1));
    for (Index k = 0; k < this->d_; ++k)
      largest = this->diagonal(k) > largest ? this->diagonal(k) : largest;
    least_ = cut_ * largest;
    const V of_low = splat<V>(floor_ > 0 ? 1 / __builtin_sqrt(floor_) : 0);
    for (Index k = 0; k < this->d_; ++k)
      inverses_[k] = is_low(this->diagonal(k)) ? of_low : 1 / sqrt(this->diagonal(k));
  }

  // Only between a kept eigenvalue and a low one does it divide by their difference.
  V divided_difference(Index s, Index k) const {
    const V first = this->diagonal(s), second = this->diagonal(k);
    const V high = first > second ? first : second, low = first > second ? second : first;
    const V a = inverses_[s], b = inverses_[k];
    const V of_kept = -(a * b) * (a * b / (a + b));
    const V of_mixed = (floor_ > 0 ? of_kept * (high - floor_) : a + b) / (high - low);
    return is_low(high) ? V{} : is_low(low) ? of_mixed : of_kept;
  }

  const double cut_, floor_;
  V* const inverses_;
  V least_;
};

// make(tile) gives the root.
template <class V, class Problem, class Make>
void run_nodes(const Problem& p, Threads threads, Make make) {
  const Index size = p.d * p.d;
  over_nodes<V>(threads, p.nodes, p.nodes, [&](NodeWorker<V>& worker) {
    auto root = make([&](Index n) { return worker.tile(n); });
    worker.each([&](const NodeBatch<V>& nodes) {
      nodes.read(root.degree, p.degree, size);
      if (p.backward) nodes.read(root.grad, p.grad_out, size);
      nodes.write(p.out, p.backward ? root.backward() : root.forward(), size);
    });
  });
}

template <class V>
void run_typed(const InverseRootProblem& p, Threads threads) {
  run_nodes<V>(p, threads, [&](auto tile) { return InverseRoot<V>(p.d, tile); });
}

}  // namespace

void run(const InverseRootProblem& problem, bool is_double, Threads threads) {
  if (is_double) run_typed<Vector<double>>(problem, threads);
  else run_typed<Vector<float>>(problem, threads);
}

void run(const BareRootProblem& problem, bool, Threads threads) {
  using V = Vector<double>;
  run_nodes<V>(problem, threads, [&](auto tile) { return BareRoot<V>(problem, tile); });
}

}  // namespace dnsd::DNSD_ISA
