// Threads and scratch memory for the kernels, and the kernels' entry points. What is declared
// outside DNSD_ISA is compiled once, for the baseline instruction set.
#pragma once

#include <cstddef>

#include "layer_problems.h"

namespace dnsd {

// torch_parallel_for, which lends torch's own threads: a second pool would fight it for cores.
using ParallelFor = std::int32_t (*)(Index begin, Index end, Index grain,
                                     void (*body)(Index, Index, void*), void* context);

struct Threads {
  ParallelFor parallel_for;
  Index count;
};

// Hands out the blocks of one job, each once.
class BlockQueue {
 public:
  explicit BlockQueue(Index blocks) : blocks_(blocks) {}
  bool take(Index& block);

 private:
  Index blocks_, next_ = 0;
};

// Runs work(queue, context) on up to threads.count threads; rethrows the first exception.
void run_workers(Threads threads, Index blocks, void (*work)(BlockQueue&, void*), void* context);

// For a large array that is about to be written. Its first touch then takes few page faults, on
// which threads would queue, and later gathers from it miss the TLB less. It is only a hint.
void prefer_huge_pages(void* array, std::size_t bytes);

// Memory in 64-byte-aligned pieces, freed together by the thread that took them. Throws
// std::bad_alloc.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch();
  void* take(std::size_t bytes);  // zeroed
  void* take_as_is(std::size_t bytes);

 private:
  struct Piece;
  Piece* last_ = nullptr;
};

#define DNSD_DECLARE_KERNELS(isa)                               \
  namespace isa {                                               \
  void run(const AggregateProblem&, bool is_double, Threads);   \
  void run(const InverseRootProblem&, bool is_double, Threads); \
  void run(const UpdateProblem&, bool is_double, Threads);      \
  void run(const DnsdProblem&, bool is_double, Threads);        \
  void run(const NsdProblem&, bool is_double, Threads);         \
  void run(const DropoutProblem&, bool is_double, Threads);     \
  void run(const MessageProblem&, bool is_double, Threads);     \
  void run(const NodeMapsProblem&, bool is_double, Threads);    \
  void run(const SoftmaxProblem&, bool is_double, Threads);     \
  void run(const DistanceProblem&, bool is_double, Threads);    \
  void run(const BareRootProblem&, bool is_double, Threads);    \
  void run(const PolynomialProblem&, bool is_double, Threads);  \
  }

DNSD_DECLARE_KERNELS(baseline)
DNSD_DECLARE_KERNELS(avx2)
DNSD_DECLARE_KERNELS(avx512)

#ifdef DNSD_ISA
namespace DNSD_ISA {

template <class Work>
void run_workers(Threads threads, Index blocks, Work work) {
  dnsd::run_workers(
      threads, blocks, [](BlockQueue& queue, void* w) { (*static_cast<Work*>(w))(queue); }, &work);
}

template <class E>
E* take(Scratch& scratch, Index count) {
  return static_cast<E*>(scratch.take(count * sizeof(E)));
}

template <class E>
E* take_as_is(Scratch& scratch, Index count) {
  return static_cast<E*>(scratch.take_as_is(count * sizeof(E)));
}

}  // namespace DNSD_ISA
#endif

}  // namespace dnsd
