// A pass over the nodes, a vector of them at a time, and the sums of parameters' gradients in it.
#pragma once

#include "lookahead.h"
#include "runtime.h"
#include "tile.h"

namespace dnsd::DNSD_ISA {

// Consecutive nodes, one in each of the first `count` lanes. The other lanes read as zero.
template <class V>
struct NodeBatch {
  using T = Scalar<V>;
  Index first;
  int count;
  Lookahead* ahead;

  // tile [n] = their rows of an array [nodes, n].
  __attribute__((noinline)) void read(V* tile, const void* array, Index n) const {
    const T* rows = rows_of(static_cast<const T*>(array), n);
    const int used = count;
    over_vectors<V>(n, [&](Index k, auto lanes) DNSD_LAMBDA {
      note_transpose();
      transpose<V>([&](int lane)
                       DNSD_LAMBDA { return lane < used ? lanes.load(rows + lane * n + k) : V{}; },
                   [&](int r, V column) DNSD_LAMBDA {
                     if (lanes.has(r)) tile[k + r] = column;
                   });
    });
  }

  __attribute__((noinline)) void write(void* array, const V* tile, Index n) const {
    T* rows = rows_of(static_cast<T*>(array), n);
    const int used = count;
    over_vectors<V>(n, [&](Index k, auto lanes) DNSD_LAMBDA {
      note_transpose();
      transpose<V>([&](int r) DNSD_LAMBDA { return lanes.has(r) ? tile[k + r] : V{}; },
                   [&](int lane, V row) DNSD_LAMBDA {
                     if (lane < used) lanes.store(rows + lane * n + k, row);
                   });
    });
  }

  // Keeps a tile in the place of their rows as it is, for `unstash` in a later pass.
  __attribute__((noinline)) void stash(void* array, const V* tile, Index n) const {
    T* to = rows_of(static_cast<T*>(array), n);
    if (count == kLanes<V>)
      for (Index k = 0; k < n; ++k) store(to + k * kLanes<V>, tile[k]);
    else
      for (Index k = 0; k < n; ++k)
        with_prefix<V>(count,
                       [&](auto lanes) DNSD_LAMBDA { lanes.store(to + k * count, tile[k]); });
  }

  __attribute__((noinline)) void unstash(V* tile, const void* array, Index n) const {
    const T* from = rows_of(static_cast<const T*>(array), n);
    if (count == kLanes<V>)
      for (Index k = 0; k < n; ++k) tile[k] = load<V>(from + k * kLanes<V>);
    else
      for (Index k = 0; k < n; ++k)
        with_prefix<V>(count,
                       [&](auto lanes) DNSD_LAMBDA { tile[k] = lanes.load(from + k * count); });
  }

  // Their rows of an array [nodes, n]. Later batches' will be prefetched.
  template <class E>
  DNSD_INLINE E* rows_of(E* array, Index n) const {
    ahead->follow(array + first * n, n * sizeof(V));
    return array + first * n;
  }

  DNSD_INLINE void note_transpose() const { ahead->advance(5 * kLanes<V>); }
};

constexpr Index kNodeBlock = 512;

// One thread's part in a pass. No batch has both receivers and other nodes.
template <class V>
class NodeWorker {
  using T = Scalar<V>;

 public:
  NodeWorker(BlockQueue& queue, Index receivers, Index nodes, T* block_sums, Index parameters)
      : queue_(queue),
        receivers_(receivers),
        nodes_(nodes),
        parameters_(parameters),
        block_sums_(block_sums) {}

  Lookahead ahead;

  V* tile(Index n) { return take<V>(scratch_, n); }

  // Sums for each lane, which end in the parameters from `offset` on.
  V* lane_sums(Index offset, Index n) {
    LaneSums* added = take<LaneSums>(scratch_, 1);
    *added = {tile(n), offset, n, lane_sums_};
    return (lane_sums_ = added)->tile;
  }

  // The present block's sums, [parameters].
  T* sums() const { return sums_; }

  template <class Body>
  void each(Body body) {
    const Index receiving = parts_of(receivers_, kNodeBlock);
    for (Index block; queue_.take(block);) {
      const bool receives = block < receiving;
      Index first = receives ? block * kNodeBlock : receivers_ + (block - receiving) * kNodeBlock;
      const Index end = smaller(first + kNodeBlock, receives ? receivers_ : nodes_);
      clear(sums_ = block_sums_ + block * parameters_, parameters_);
      for (; first < end; first += kLanes<V>, ahead.end_batch())
        body(NodeBatch<V>{first, int(smaller(kLanes<V>, end - first)), &ahead});
      for (const LaneSums* part = lane_sums_; part; part = part->next) {
        add_lanes(sums_ + part->offset, part->tile, part->size);
        clear(part->tile, part->size);
      }
    }
  }

 private:
  struct LaneSums {
    V* tile;
    Index offset, size;
    const LaneSums* next;
  };

  BlockQueue& queue_;
  const Index receivers_, nodes_, parameters_;
  T *const block_sums_, *sums_ = nullptr;
  const LaneSums* lane_sums_ = nullptr;
  Scratch scratch_;
};

// Runs work(worker) on each thread. Each block of nodes sums on its own, and totals [parameters]
// is their sum in order, whatever the threads.
template <class V, class Work>
void over_nodes(Threads threads, Index receivers, Index nodes, Work work,
                Scalar<V>* totals = nullptr, Index parameters = 0) {
  using T = Scalar<V>;
  const Index blocks = parts_of(receivers, kNodeBlock) + parts_of(nodes - receivers, kNodeBlock);
  Scratch scratch;
  T* sums = take_as_is<T>(scratch, blocks * parameters);
  run_workers(threads, blocks, [&](BlockQueue& queue) {
    NodeWorker<V> worker(queue, receivers, nodes, sums, parameters);
    work(worker);
  });
  clear(totals, parameters);
  for (Index block = 0; block < blocks; ++block)
    for (Index k = 0; k < parameters; ++k) totals[k] += sums[block * parameters + k];
}

}  // namespace dnsd::DNSD_ISA
