// Shares one walk over the edges among threads.
//
// Rows and edges, in CSR order, are cut into blocks of a fixed size, so a hub spreads over many
// blocks. The block in which a row starts writes that row; later blocks sum their part aside, and
// the parts are added in order. The result never depends on timing.
#pragma once

#include "edges.h"
#include "tile.h"

namespace dnsd::DNSD_ISA {

enum class Walk {
  forward,    // by receiver: the sums
  receivers,  // by receiver: the gradient of p
  senders,    // by sender: the gradients of q, of x and of the edge weights, and maybe of p
};

// The job as one walk sees it: `near` is the row's node and `far` the other end.
template <class T>
struct WalkView : EdgeJob<T> {
  WalkView(const EdgeJob<T>& job, Walk walk)
      : EdgeJob<T>(job),
        walk(walk),
        sends(walk == Walk::senders),
        rows(sends ? job.by_sender : job.by_receiver),
        edges(rows.start[rows.count]),
        near_table(sends ? job.q : job.p),
        far_table(sends ? job.p : job.q),
        near_states(sends ? job.x : job.grad),
        far_states(sends ? job.grad : job.x),
        sums_states(walk == Walk::forward || (sends && job.sum == Sum::cross)) {
    if (!sends || !job.backward) this->grad_edge_weight = nullptr;
  }

  DNSD_INLINE T node_scale(Index node) const { return this->scale ? this->scale[node] : 1; }

  DNSD_INLINE T weighted(T value, Index e) const {
    return this->edge_weight ? value * this->edge_weight[rows.edge[e]] : value;
  }

  // Where the row for that edge's type starts in the types' table. One walk of two meets the types
  // out of order, so a later one is fetched.
  DNSD_INLINE Index type_row(Index e) const {
    __builtin_prefetch(this->edge_type + rows.edge[smaller(e + 64, edges - 1)], 0, 2);
    return this->edge_type[rows.edge[e]] * this->pitch;
  }

  // For looking ahead: e may be past the end.
  DNSD_INLINE Index far_node(Index e) const { return rows.other[smaller(e, edges - 1)]; }

  Walk walk;
  bool sends;  // the near end is the sender
  Rows rows;
  Index edges;
  const T *near_table, *far_table, *near_states, *far_states;
  bool sums_states;  // it writes `out`
};

// The hardware's own prefetcher takes over on longer rows.
template <class T>
DNSD_INLINE void prefetch_row(const T* row, Index n) {
  constexpr int line = 64 / sizeof(T);
#pragma GCC unroll 8
  for (int k = 0; k < 8; ++k) {
    if (k * line >= n) return;
    __builtin_prefetch(row + k * line);
  }
}

// The edges of one row that lie in a block, which may be none. A block's edges are consecutive.
template <class T>
struct Piece {
  Index near, begin, end;
  T* state;  // for the kernel to set or add to, if the walk sums states
  T* raw;    // the gradient of the near table's row, to add to
};

template <class T>
struct Block {
  const Piece<T>*first, *last;
  T* far_sums;     // the gradient of the far table, to add to; or null
  T* shared_sums;  // likewise the job's `grad_shared`

  const Piece<T>* begin() const { return first; }
  const Piece<T>* end() const { return last; }
  Index edges() const { return last[-1].end - first->begin; }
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

// The walk by sender can scatter p's gradient, if each thread takes a fixed share of the blocks and
// all but one a copy of that gradient. That saves building every map once more in a walk by
// receiver, and pays while the copies are small.
template <class T>
bool one_walk_pays(const EdgeJob<T>& job, Threads threads) {
  const Index copies = threads.count - 1, edges = job.by_sender.start[job.by_sender.count];
  return copies * job.grad_pitch <= 4 * job.map.d * job.f &&
         copies * job.by_receiver.count <= 2 * edges;
}

// A Kernel is built from the view, once on each thread, and has run(block).
template <class Kernel, class T>
void walk(const WalkView<T>& view, Threads threads, bool scatters) {
  const Rows& rows = view.rows;
  const Index states = view.sums_states ? view.stride : 0;
  const Index raws = view.backward ? view.grad_pitch : 0;
  const Index blocks = parts_of(rows.count + view.edges, kWalkBlock);
  T* const near_sums = view.sends ? view.grad_q : view.grad_p;

  Scratch scratch;
  T* parts = take<T>(scratch, blocks * (states + raws));
  Index* part_rows = take<Index>(scratch, blocks);
  const auto cut = [&](Piece<T>* piece, Index block) {
    const Index begin = block * kWalkBlock, end = begin + kWalkBlock;
    Index row = first_row_from(rows, begin);
    const bool continues = begin - row < rows.start[row];
    part_rows[block] = continues ? row - 1 : -1;
    T* part = parts + block * (states + raws);
    if (continues)
      *piece++ = {row - 1, begin - row, smaller(rows.start[row], end - row), part, part + states};
    for (; row < rows.count && rows.start[row] + row < end; ++row)
      *piece++ = {row, rows.start[row], smaller(rows.start[row + 1], end - row - 1),
                  view.out + row * states, near_sums + row * raws};
    return piece;
  };

  // A share has sums of its own, so where there are any the shares are few.
  const Index shared_size = view.sends && view.backward ? view.shared_size : 0;
  const Index shares = smaller(blocks, scatters      ? threads.count
                                       : shared_size ? 4 * threads.count
                                                     : blocks);
  T* shared_sums = shared_size ? take<T>(scratch, shares * shared_size) : nullptr;
  const Index copy_size = scatters ? view.by_receiver.count * raws : 0;
  T* copies = take_as_is<T>(scratch, larger(shares - 1, 0) * copy_size);
  run_workers(threads, shares, [&](BlockQueue& queue) {
    Scratch own;
    Piece<T>* pieces = take_as_is<Piece<T>>(own, smaller(kWalkBlock, rows.count) + 1);
    Kernel kernel(view);
    for (Index share; queue.take(share);) {
      T* far_sums = scatters ? view.grad_p : nullptr;
      if (scatters && share > 0) clear(far_sums = copies + (share - 1) * copy_size, copy_size);
      for (Index block = share; block < blocks; block += shares)
        kernel.run(
            Block<T>{pieces, cut(pieces, block), far_sums, shared_sums + share * shared_size});
    }
  });

  for (Index share = 0; shared_size && share < shares; ++share)
    for (Index k = 0; k < shared_size; ++k)
      view.grad_shared[k] += shared_sums[share * shared_size + k];

  constexpr Index span = 1 << 14;
  if (scatters && shares > 1)
    run_workers(threads, parts_of(copy_size, span), [&](BlockQueue& queue) {
      for (Index block; queue.take(block);)
        for (const T* from = copies; from < copies + (shares - 1) * copy_size; from += copy_size)
          for (Index k = block * span, end = smaller(copy_size, k + span); k < end; ++k)
            view.grad_p[k] += from[k];
    });

  for (Index block = 0; block < blocks; ++block) {
    const Index row = part_rows[block];
    if (row < 0) continue;
    const T* part = parts + block * (states + raws);
    for (Index k = 0; k < states; ++k) view.out[row * states + k] += part[k];
    for (Index k = 0; k < raws; ++k) near_sums[row * raws + k] += part[states + k];
  }
}

template <class Kernel, class T>
void run_walks(const EdgeJob<T>& job, Threads threads) {
  const Walk only = job.transposed ? Walk::senders : Walk::forward;
  if (!job.backward) return walk<Kernel>(WalkView<T>(job, only), threads, false);
  const bool has_tables = job.grad_pitch > 0, scatters = has_tables && one_walk_pays(job, threads);
  if (has_tables && !scatters) walk<Kernel>(WalkView<T>(job, Walk::receivers), threads, false);
  walk<Kernel>(WalkView<T>(job, Walk::senders), threads, scatters);
}

}  // namespace dnsd::DNSD_ISA
