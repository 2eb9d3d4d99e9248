// Runs the node update over blocks of nodes. Compiled once per instruction set.
#include "elementary.h"
#include "runtime.h"
#include "tile.h"
#include "update_rows.h"
// After the lane functions, which it uses.
#include "update.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T, class Shape>
class UpdateKernel {
  using V = Vector<T>;
  static constexpr int kWidth = kLanes<V>;

 public:
  explicit UpdateKernel(const UpdateProblem& p)
      : p_(p),
        channels_(p.d * p.f),
        discard_(take<T>(scratch_, channels_)),
        update_(p, [this](Index n) { return take<V>(scratch_, n); }) {}

  void run_block(Index block) {
    const Index end = smaller(p_.nodes, (block + 1) * kUpdateBlock);
    for (Index first = block * kUpdateBlock; first < end; first += kWidth)
      run_nodes(NodeBatch<V>(first, end, discard_));
    if (!p_.backward) return;
    T* sums = static_cast<T*>(p_.grad_parameters) + block * update_.parameters;
    std::memset(sums, 0, update_.parameters * sizeof(T));
    add_lanes(sums, update_.grad_parameters, update_.parameters, splat<V>(1));
    std::memset(update_.grad_parameters, 0, update_.parameters * sizeof(V));
  }

 private:
  void run_nodes(const NodeBatch<V>& nodes) {
    nodes.read(update_.x, p_.x, channels_);
    nodes.read(update_.message, p_.message, channels_);
    if (p_.keep) nodes.read(update_.keep, p_.keep, p_.d);
    if (!p_.backward) return nodes.write(p_.out, update_.forward(), channels_);

    nodes.read(update_.grad, p_.grad_out, channels_);
    // Spare lanes get no gradient. Not grad[k][lane] = 0: GCC 12 makes misaligned stores of that.
    const Index count = nodes.count;
    for (Index k = 0; count < kWidth && k < channels_; ++k)
      std::memset(reinterpret_cast<T*>(update_.grad + k) + count, 0, (kWidth - count) * sizeof(T));
    update_.backward();
    nodes.write(p_.out, update_.x, channels_);
    nodes.write(p_.grad_message, update_.message, channels_);
  }

  const UpdateProblem& p_;
  const Index channels_;
  Scratch scratch_;
  T* discard_;
  NodeUpdate<V, Shape> update_;
};

template <class Kernel>
void run_blocks(const UpdateProblem& problem, Threads threads) {
  run_workers(threads, (problem.nodes + kUpdateBlock - 1) / kUpdateBlock, [&](BlockQueue& queue) {
    Kernel kernel(problem);
    for (Index block; queue.take(block);) kernel.run_block(block);
  });
}

template <class T>
void run(const UpdateProblem& problem, Threads threads) {
  // With AVX-512 the general kernel has twice the lanes.
  if constexpr (sizeof(T) == 4 && kVectorBytes == 32)
    if (has_row_form(problem)) return run_blocks<RowUpdate<Vector<T>>>(problem, threads);
  with_shape<T>(problem.d, problem.f, [&](auto shape) {
    run_blocks<UpdateKernel<T, decltype(shape)>>(problem, threads);
  });
}

}  // namespace

void update(const UpdateProblem& problem, bool is_double, Threads threads) {
  if (is_double) run<double>(problem, threads);
  else run<float>(problem, threads);
}

}  // namespace dnsd::DNSD_ISA
