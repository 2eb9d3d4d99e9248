// Shares one walk over the edges among threads.
//
// Rows and edges, in CSR order, are cut into blocks of a fixed size, so a hub spreads over many
// blocks. The block in which a row starts writes that row; later blocks sum their part aside, and
// the parts are added in order. The result never depends on timing.
#pragma once

#include "runtime.h"
#include "simd.h"

namespace dnsd::DNSD_ISA {

enum class Walk {
  forward,    // by receiver: the output
  receivers,  // by receiver: the gradients of P and of X_i
  senders,    // by sender: the gradients of Q, of X_j and of the edge weights
};

// Where one row's sums go.
template <class T>
struct Sums {
  T* state;  // [d, f]
  T* raw;    // [2, width]; null where no raw gradient is summed
};

// The problem, typed, as one walk sees it: `near` is the row's node and `far` the other end.
template <class T, Walk S>
struct WalkView {
  static constexpr bool kBySender = S == Walk::senders;

  explicit WalkView(const AggregateProblem& p)
      : rows(kBySender ? p.by_sender : p.by_receiver),
        edges(rows.start[rows.count]),
        map(p.map),
        f(p.f),
        channels(p.map.d * p.f),
        raw_stride(4 * p.map.width),
        own(p.own),
        cross(T(p.cross)),
        given(map.family == Family::given),
        x(static_cast<const T*>(p.x)),
        near_raw(static_cast<const T*>(p.raw) + (kBySender && !given ? 2 * map.width : 0)),
        far_raw(static_cast<const T*>(p.raw) + (kBySender || given ? 0 : 2 * map.width)),
        scale(static_cast<const T*>(p.scale)),
        edge_weight(static_cast<const T*>(p.edge_weight)),
        grad_out(static_cast<const T*>(p.grad_out)),
        grad_raw(static_cast<T*>(p.grad_raw)),
        grad_edge_weight(kBySender ? static_cast<T*>(p.grad_edge_weight) : nullptr) {}

  DNSD_INLINE T node_scale(Index node) const { return scale ? scale[node] : 1; }

  DNSD_INLINE T weighted(T value, Index e) const {
    return edge_weight ? value * edge_weight[rows.edge[e]] : value;
  }

  // For looking ahead: e may be past the end.
  DNSD_INLINE Index far_node(Index e) const { return rows.other[smaller(e, edges - 1)]; }

  // Starts loading what an edge reads of its far node. The sizes may be compile-time constants.
  DNSD_INLINE void prefetch_raw(Index e, Index width) const {
    prefetch_lines(far_raw + far_node(e) * 4 * width, 2 * width);
  }

  DNSD_INLINE void prefetch_state(Index e, Index size) const {
    prefetch_lines((kBySender ? grad_out : x) + far_node(e) * size, size);
  }

  // The hardware's own prefetcher takes over on longer rows.
  static DNSD_INLINE void prefetch_lines(const T* row, Index n) {
    constexpr int line = 64 / sizeof(T);
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) {
      if (k * line >= n) return;
      __builtin_prefetch(row + k * line);
    }
  }

  Rows rows;
  Index edges;
  MapShape map;
  Index f, channels, raw_stride;
  bool own;
  T cross;
  bool given;  // raw is [edges, 2, width], and the walk by sender writes its gradient
  const T *x, *near_raw, *far_raw, *scale, *edge_weight, *grad_out;
  T *grad_raw, *grad_edge_weight;
};

constexpr Index kWalkBlock = 1024;  // rows plus edges

// Row r stands at position start[r] + r, followed by its edges. The first row from `position` on.
inline Index first_row_from(const Rows& rows, Index position) {
  Index low = 0, high = rows.count;
  while (low < high) {
    const Index middle = (low + high) / 2;
    if (rows.start[middle] + middle < position) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Without an own term, the walk by receiver is needed for P's gradient alone. The walk by sender
// can scatter that instead, if each thread takes a fixed share of the blocks and its own copy of
// the gradient. That saves building every map once more, and pays while the copies are small.
inline bool one_walk_pays(const AggregateProblem& p, Threads threads) {
  const Index edges = p.by_sender.start[p.by_sender.count];
  if (p.map.family == Family::given || p.map.width == 0) return !p.own;
  return !p.own && threads.count * p.map.width <= 2 * p.map.d * p.f &&
         threads.count * p.by_receiver.count <= 2 * edges;
}

// A Kernel has add(node, first edge, end edge, sums), which may put work off until flush(), and
// `far_sums`, its copy of P's gradient [receivers, 2, far_pitch(width)] or null.
template <class T, Walk S, class Kernel, class... Extra>
void walk(const AggregateProblem& problem, Threads threads, Extra... extra) {
  const WalkView<T, S> view(problem);
  const Rows& rows = view.rows;
  const Index channels = view.channels;
  const Index raws = S == Walk::forward || view.given ? 0 : 2 * view.map.width;
  const Index blocks = (rows.count + view.edges + kWalkBlock - 1) / kWalkBlock;

  // Each array is cleared by the first walk that adds to it, just before it does.
  const Index receivers = problem.by_receiver.count;
  const bool alone = S == Walk::senders && raws && one_walk_pays(problem, threads);
  const auto clear = [&](void* array, Index stride, Index first, Index last, Index cleared) {
    if (S == Walk::receivers) last = smaller(last, cleared);
    if (S == Walk::senders) first = larger(first, cleared);
    if (first < last && stride > 0)
      std::memset(static_cast<T*>(array) + first * stride, 0, (last - first) * stride * sizeof(T));
  };
  const auto sums_of = [&](Index row) {
    Sums<T> sums{static_cast<T*>(problem.out) + row * channels, nullptr};
    if (raws)
      sums.raw = static_cast<T*>(problem.grad_raw) + row * view.raw_stride +
                 (S == Walk::senders ? raws : 0);
    return sums;
  };

  Scratch scratch;
  T* parts = take<T>(scratch, blocks * (channels + raws));
  Index* part_rows = take<Index>(scratch, blocks);
  const auto part_of = [&](Index block) {
    T* part = parts + block * (channels + raws);
    return Sums<T>{part, part + channels};
  };

  const auto run_block = [&](Kernel& kernel, Index block) {
    const Index begin = block * kWalkBlock, end = begin + kWalkBlock;
    Index row = first_row_from(rows, begin);
    const Index end_row = first_row_from(rows, end);
    const bool continues = begin - row < rows.start[row];
    part_rows[block] = continues ? row - 1 : -1;
    if (continues)
      kernel.add(row - 1, begin - row, smaller(rows.start[row], end - row), part_of(block));
    if (!problem.accumulate) clear(problem.out, channels, row, end_row, view.own ? receivers : 0);
    if (raws) clear(problem.grad_raw, view.raw_stride, row, end_row, alone ? 0 : receivers);
    for (; row < end_row; ++row) {
      const Index last = smaller(rows.start[row + 1], end - row - 1);
      if (rows.start[row] < last) kernel.add(row, rows.start[row], last, sums_of(row));
    }
    kernel.flush();
  };

  const Index shares = alone ? smaller(threads.count, blocks) : blocks;
  const Index width = view.map.width, pitch = Kernel::far_pitch(width);
  const Index copy_size = alone ? receivers * 2 * pitch : 0;
  T* copies = static_cast<T*>(scratch.take_as_is(shares * copy_size * sizeof(T)));
  run_workers(threads, shares, [&](BlockQueue& queue) {
    Kernel kernel(view, extra...);
    for (Index share; queue.take(share);) {
      if (alone) {
        kernel.far_sums = copies + share * copy_size;
        std::memset(kernel.far_sums, 0, copy_size * sizeof(T));
      }
      for (Index block = share; block < blocks; block += shares) run_block(kernel, block);
    }
  });

  if (alone)
    run_workers(threads, (receivers + kWalkBlock - 1) / kWalkBlock, [&](BlockQueue& queue) {
      for (Index block; queue.take(block);)
        for (Index share = 0; share < shares; ++share)
          for (Index row = block * kWalkBlock, end = smaller(receivers, row + kWalkBlock);
               row < end; ++row) {
            T* to = static_cast<T*>(problem.grad_raw) + row * view.raw_stride;
            const T* from = copies + share * copy_size + row * 2 * pitch;
            for (Index k = 0; k < width; ++k) to[k] += from[k], to[width + k] += from[pitch + k];
          }
    });

  for (Index block = 0; block < blocks; ++block) {
    if (part_rows[block] < 0) continue;
    const Sums<T> sums = sums_of(part_rows[block]), part = part_of(block);
    for (Index k = 0; k < channels; ++k) sums.state[k] += part.state[k];
    for (Index k = 0; k < raws; ++k) sums.raw[k] += part.raw[k];
  }
}

}  // namespace dnsd::DNSD_ISA
