// (I + D)^(-1/2) and its backward pass, with a node in each lane.
#include "call.h"
// After the lane functions, which it uses.
#include "inverse_root.h"

namespace dnsd::gpu {
namespace {

constexpr Index kMostNodes = 64, kMostBlocks = 1 << 14;

template <class T>
struct Roots {
  Room<T> room;
  Index nodes;
  int d;
  const T *degree, *grad_out;  // grad_out is null in the forward pass
  T* out;
};

// InverseRoot's four matrices. Odd, so that lanes use different banks.
DNSD_BOTH Index node_numbers(Index d) { return 4 * d * d + 1; }

template <class T>
DNSD_KERNEL void inverse_root(Roots<T> p) {
  const int square = p.d * p.d;
  const Index stride = Index(blocks()) * p.room.batch;
  each(p.room.batch, [&](int b) {
    T* next = p.room.template memory<false>() + b * node_numbers(p.d);
    InverseRoot<T> root(p.d, [&](Index count) { return (next += count) - count; });
    for (Index node = Index(block()) * p.room.batch + b; node < p.nodes; node += stride) {
      const Index at = node * square;
      for (int k = 0; k < square; ++k) root.degree[k] = p.degree[at + k];
      for (int k = 0; p.grad_out && k < square; ++k) root.grad[k] = p.grad_out[at + k];
      const T* result = p.grad_out ? root.backward() : root.forward();
      for (int k = 0; k < square; ++k) p.out[at + k] = result[k];
    }
  });
}

template <class T>
const char* run(const InverseRootProblem& p, Call& call) {
  Launcher launcher(call);
  Index blocks = std::min(p.nodes, kMostBlocks);
  const Room<T> room = launcher.room<T>(0, node_numbers(p.d), kMostNodes, blocks, true);
  const Roots<T> arguments{room, p.nodes, int(p.d), static_cast<const T*>(p.degree),
                           static_cast<const T*>(p.grad_out), static_cast<T*>(p.out)};
  launcher.run(inverse_root<T>, std::min(blocks, ceiling(p.nodes, room.batch)), arguments, room);
  return launcher.error();
}

}  // namespace

DNSD_EXPORT const char* dnsd_inverse_root(const InverseRootProblem* problem, Call* call) {
  if (call->type == Type::float64) return run<double>(*problem, *call);
  if (call->type == Type::float32) return run<float>(*problem, *call);
  return "degrees must be float32 or float64";
}

}  // namespace dnsd::gpu
