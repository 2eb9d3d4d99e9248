// Compiled once per instruction set.
#include "aggregate_diagonal.h"
#include "aggregate_matrix.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T, template <class, Sweep, class...> class Kernel, class... Shape>
void run_sweeps(const AggregateProblem& problem, Threads threads) {
  if (!problem.backward)
    return sweep<T, Sweep::forward, Kernel<T, Sweep::forward, Shape...>>(problem, threads);
  if (!one_sweep_pays(problem, threads))
    sweep<T, Sweep::receivers, Kernel<T, Sweep::receivers, Shape...>>(problem, threads);
  sweep<T, Sweep::senders, Kernel<T, Sweep::senders, Shape...>>(problem, threads);
}

template <class T>
void run(const AggregateProblem& problem, Threads threads) {
  if (problem.map.family != Family::diagonal) return run_sweeps<T, MatrixKernel>(problem, threads);
  const bool plain = !problem.own && problem.cross == 1 && !problem.edge_weight;
  with_shape<T>(plain ? problem.map.d : 0, problem.f, [&](auto shape) {
    run_sweeps<T, DiagonalKernel, decltype(shape)>(problem, threads);
  });
}

}  // namespace

void aggregate(const AggregateProblem& problem, bool is_double, Threads threads) {
  if (is_double) run<double>(problem, threads);
  else run<float>(problem, threads);
}

}  // namespace dnsd::DNSD_ISA
