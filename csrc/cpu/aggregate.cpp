// Picks the aggregate's kernel. Compiled once per instruction set.
#include "aggregate_diagonal.h"
#include "aggregate_factored.h"
#include "aggregate_identity.h"
#include "aggregate_matrix.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T, template <class, Walk, class> class Kernel, class Form, class... Extra>
void run_walks(const AggregateProblem& p, Threads threads, Extra... extra) {
  if (!p.backward)
    return walk<T, Walk::forward, Kernel<T, Walk::forward, Form>>(p, threads, extra...);
  if (!one_walk_pays(p, threads))
    walk<T, Walk::receivers, Kernel<T, Walk::receivers, Form>>(p, threads, extra...);
  walk<T, Walk::senders, Kernel<T, Walk::senders, Form>>(p, threads, extra...);
}

template <bool Own>
struct Factored {
  template <class T, Walk S, class Shape>
  using Kernel = FactoredKernel<StalkVector<T>, S, Shape, Own>;
};

// Whether the factored kernel could do it.
template <class T, class Shape>
bool try_factored(const AggregateProblem& p, Threads threads) {
  if constexpr (Shape::d != 0 && kVectorBytes >= 32) {
    if (p.edge_weight || p.cross != (p.own ? -1 : 1)) return false;
    const Exponentials<StalkVector<T>, Shape::d> tables(p, threads);
    if (!tables.usable) return false;
    if (p.own) run_walks<T, Factored<true>::Kernel, Shape>(p, threads, &tables);
    else run_walks<T, Factored<false>::Kernel, Shape>(p, threads, &tables);
    return true;
  }
  return false;
}

template <class T>
void run(const AggregateProblem& p, Threads threads) {
  if (p.map.family == Family::identity && !p.map.gated)
    return run_walks<T, IdentityKernel, void>(p, threads);
  if (p.map.family != Family::diagonal) {
    // Constant sizes pay only where the products are tiny.
    if constexpr (sizeof(T) == 4)
      if (p.map.family == Family::full && !p.map.gated && p.map.d == 3 && p.f == 6)
        return run_walks<T, MatrixKernel, Shape<3, 6>>(p, threads);
    return run_walks<T, MatrixKernel, Shape<0, 0>>(p, threads);
  }
  with_shape<T>(p.map.d, p.f, [&](auto shape) {
    if (try_factored<T, decltype(shape)>(p, threads)) return;
    const bool plain = !p.own && p.cross == 1 && !p.edge_weight;
    if (plain) run_walks<T, DiagonalKernel, decltype(shape)>(p, threads);
    else run_walks<T, DiagonalKernel, Shape<0, 0>>(p, threads);
  });
}

}  // namespace

void aggregate(const AggregateProblem& problem, bool is_double, Threads threads) {
  if (is_double) run<double>(problem, threads);
  else run<float>(problem, threads);
}

}  // namespace dnsd::DNSD_ISA
