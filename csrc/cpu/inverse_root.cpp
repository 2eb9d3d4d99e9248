// Runs the inverse root over blocks of nodes. Compiled once per instruction set.
#include "elementary.h"
#include "runtime.h"
#include "tile.h"
// After the lane functions, which it uses.
#include "../inverse_root.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
void run(const InverseRootProblem& p, Threads threads) {
  using V = Vector<T>;
  constexpr Index kBlock = 256;
  const Index size = p.d * p.d;
  run_workers(threads, (p.nodes + kBlock - 1) / kBlock, [&](BlockQueue& queue) {
    Scratch scratch;
    InverseRoot<V> root(p.d, [&](Index n) { return take<V>(scratch, n); });
    T* discard = take<T>(scratch, size);
    for (Index block; queue.take(block);) {
      const Index end = smaller(p.nodes, (block + 1) * kBlock);
      for (Index first = block * kBlock; first < end; first += kLanes<V>) {
        const NodeBatch<V> nodes(first, end, discard);
        nodes.read(root.degree, p.degree, size);
        if (p.backward) nodes.read(root.grad, p.grad_out, size);
        nodes.write(p.out, p.backward ? root.backward() : root.forward(), size);
      }
    }
  });
}

}  // namespace

void inverse_root(const InverseRootProblem& problem, bool is_double, Threads threads) {
  if (is_double) run<double>(problem, threads);
  else run<float>(problem, threads);
}

}  // namespace dnsd::DNSD_ISA
