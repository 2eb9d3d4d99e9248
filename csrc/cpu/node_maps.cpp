// Maps that belong to nodes, built and applied in one pass. Compiled once per instruction set.
#include "node_blocks.h"
#include "square_maths.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class V>
void run_nodes(const NodeMapsProblem& p, NodeWorker<V>& worker) {
  const SquareMaths<V> maths(p.map);
  const Index channels = p.map.d * p.f, width = p.map.width;
  const NodeBlocks<V> blocks(maths.with_states(p.f), Layout<V>(channels));
  V *raw = worker.tile(width), *grad_raw = worker.tile(width);
  V *map = maths.in_place ? raw : worker.tile(maths.size), *grad_map = worker.tile(maths.size);
  V* work = maths.in_place ? nullptr : worker.tile(map_work(p.map.d));
  const MapTiles<V> tiles{raw, map, work, p.skips_tanh, !p.skips_tanh};
  V *x = worker.tile(channels), *grad = worker.tile(channels), *out = worker.tile(channels);
  V *block = worker.tile(maths.size), *scale = worker.tile(1);
  *scale = splat<V>(1);

  worker.each([&](const NodeBatch<V>& nodes) {
    nodes.read(raw, p.raw, width);
    blocks.read(nodes, x, p.x);
    if (p.scale) nodes.read(scale, p.scale, 1);
    maths.build(p.map, tiles);
    maths.assign(block, map, p.transposes != p.backward);
    scale_all(block, maths.size, *scale);
    if (p.backward) blocks.read(nodes, grad, p.grad_out);
    blocks.times(out, block, p.backward ? grad : x, worker.ahead);
    blocks.write(nodes, p.out, out);
    if (!p.backward) return;

    clear(grad_map, maths.size);
    blocks.times_backward(grad_map, p.transposes ? x : grad, p.transposes ? grad : x, worker.ahead);
    const V by_scale = dot(grad_map, map, maths.size);
    if (p.scale) nodes.write(p.grad_scale, &by_scale, 1);
    scale_all(grad_map, maths.size, *scale);
    maths.build_backward(p.map, tiles, grad_map, grad_raw);
    nodes.write(p.grad_raw, grad_raw, width);
  });
}

template <class V>
void run_typed(const NodeMapsProblem& p, Threads threads) {
  over_nodes<V>(threads, p.nodes, p.nodes, [&](NodeWorker<V>& worker) { run_nodes(p, worker); });
}

}  // namespace

void run(const NodeMapsProblem& problem, bool is_double, Threads threads) {
  if (is_double) run_typed<Vector<double>>(problem, threads);
  else run_typed<Vector<float>>(problem, threads);
}

}  // namespace dnsd::DNSD_ISA
