// One walk over the edges.
//
// The edges, in CSR order, are cut into equal segments, so a hub spreads over many wavefronts. A
// wavefront takes its segment a batch at a time, and each lane adds up one entry of the rows, edge
// by edge. A row that lies within one segment is written at once. Of any other, each segment keeps
// its part aside, and a second launch adds the parts in order. Nothing depends on timing.
#pragma once

#include "wave.h"

namespace dnsd::gpu {

// Where the sums of the rows go. A row's entries are its state [d, f], then its two raw gradients.
template <class S>
struct Sums {
  using T = Wide<S>;

  Rows rows;
  int segment;      // edges
  int channels;     // d * f
  int first, last;  // the entries that this walk sums
  S* state;
  bool accumulate;  // add to `state` as it is
  // The own term's share of the gradient of x, [own_rows, d, f]. The walk with null `state` writes
  // it, and the other adds it.
  T* own;
  int own_rows;
  S* raw;    // [rows, 4, width], from the first that this walk sums
  T* parts;  // [segments, 2, last]: of the row that began before the segment, and of a later one

  DNSD_INLINE T& part(int index, int later, int entry) const {
    return parts[Index(2 * index + later) * last + entry];
  }

  DNSD_INLINE void write(int row, int entry, T value) const {
    const Index at = Index(row) * channels + entry;
    if (entry >= channels) {
      raw[Index(row) * 2 * (last - channels) + (entry - channels)] = narrow<S>(value);
    } else if (!state) {
      own[at] = value;
    } else {
      if (row < own_rows) value += own[at];
      state[at] = narrow<S>(accumulate ? value + widen(state[at]) : value);
    }
  }
};

// The rows that no segment wrote: those that were split, and those without edges.
template <class S>
DNSD_KERNEL void finish_rows(Sums<S> sums) {
  for (Index row = block(); row < sums.rows.count; row += blocks()) {
    const int begin = sums.rows.start[row], end = sums.rows.start[row + 1];
    const int head = begin / sums.segment, tail = (end - 1) / sums.segment;
    if (begin < end && head == tail) continue;
    each(sums.last - sums.first, [&](int k) {
      Wide<S> total = 0;
      for (int index = head; begin < end && index <= tail; ++index)
        total += sums.part(index, index == head, sums.first + k);
      sums.write(int(row), sums.first + k, total);
    });
  }
}

template <class S>
struct Walk {
  using T = Wide<S>;

  Sums<S> sums;
  Room<T> room;
  MapShape map;
  int edges, f, own, cross;
  bool by_sender;
  const S *x, *raw, *grad_out;
  const T *scale, *edge_weight;
  S* grad_given;        // [edges, 2, width], or null if this walk does not write it
  T* grad_edge_weight;  // likewise

  int edge_dim;  // the rest as in EdgeFeatures
  const T *attr, *linear;
  T* grad_attr;
  T* linear_sums;  // [blocks, 2, width, edge_dim], or null if this walk does not sum them
};

// total [size] = the sum of the rows of parts [count, size], in order.
template <class T>
struct Shares {
  const T* parts;
  T* total;
  int count, size;
};

template <class T>
DNSD_KERNEL void add_shares(Shares<T> p) {
  for (Index k = block(); k < p.size; k += blocks())
    row_sums<T>(
        1, p.count, [&](int, int share) { return p.parts[Index(share) * p.size + k]; },
        [&](int, T total) { p.total[k] = total; });
}

enum class After : int { nothing, write_row, keep_first_part, keep_later_part };

template <class T>
struct Edge {
  int receiver, sender;
  int position;  // in the user's edge_index
  After after;
  T scale;   // scale_i scale_j
  T weight;  // w_e
};

template <class T>
constexpr int kEdgeNumbers = sizeof(Edge<T>) / sizeof(T);

// The row of edge e, which is `row` or a later one, and most often a near one.
DNSD_INLINE int row_of(const Rows& rows, int e, int row) {
  Index low = row, step = 1;
  for (; low + step < rows.count && rows.start[low + step] <= e; step *= 2) low += step;
  for (step /= 2; step; step /= 2)
    if (low + step < rows.count && rows.start[low + step] <= e) low += step;
  return int(low);
}

template <class S>
DNSD_INLINE Edge<Wide<S>> read_edge(const Walk<S>& p, int e, int row, int begin, int end) {
  const Rows& rows = p.sums.rows;
  const int near = row_of(rows, e, row), far = rows.other[e], position = rows.edge[e];
  const int row_begin = rows.start[near], row_end = rows.start[near + 1];
  const After after = e + 1 < row_end && e + 1 < end ? After::nothing
                      : row_begin < begin            ? After::keep_first_part
                      : row_end > end                ? After::keep_later_part
                                                     : After::write_row;
  const Wide<S> scale = p.scale ? p.scale[near] * p.scale[far] : 1;
  return {p.by_sender ? far : near,
          p.by_sender ? near : far,
          position,
          after,
          scale,
          p.edge_weight ? scale * p.edge_weight[position] : scale};
}

// Batch(p, edges, memory) has prepare(n), for the first n edges; after a barrier, state(b, entry)
// and raw(b, k) are edge b's terms, without its weight.
template <class S, class Batch>
DNSD_KERNEL void walk(Walk<S> p) {
  using T = Wide<S>;
  const Sums<S>& sums = p.sums;
  T* const memory = p.room.template memory<Batch::kFixed>();
  Edge<T>* const edges = reinterpret_cast<Edge<T>*>(memory);
  T* const carried = memory + p.room.batch * kEdgeNumbers<T>;  // [last], from batch to batch
  const Batch batch(p, edges, carried + sums.last);
  each(sums.last - sums.first, [&](int k) { carried[k] = 0; });
  const int linear_size = p.linear_sums ? 2 * int(p.map.width) * p.edge_dim : 0;
  T* const linear_sums = p.linear_sums + Index(block()) * linear_size;
  each(linear_size, [&](int k) { linear_sums[k] = 0; });

  for (int index = block(); Index(index) * sums.segment < p.edges; index += blocks()) {
    const int begin = index * sums.segment;
    const int end = p.edges - begin < sums.segment ? p.edges : begin + sums.segment;
    for (int e = begin, row = 0; e < end; e += p.room.batch) {
      const int n = end - e < p.room.batch ? end - e : p.room.batch;
      each(n, [&](int b) { edges[b] = read_edge(p, e + b, row, begin, end); });
      barrier();
      batch.prepare(n);
      barrier();
      if (linear_size) batch.features_backward(n, linear_sums);
      each(sums.last - sums.first, [&](int k) {
        const int entry = sums.first + k;
        T total = carried[k];
        for (int b = 0; b < n; ++b) {
          const Edge<T>& edge = edges[b];
          total += edge.weight * (entry < sums.channels ? batch.state(b, entry)
                                                        : batch.raw(b, entry - sums.channels));
          if (edge.after == After::nothing) continue;
          if (edge.after == After::write_row)
            sums.write(p.by_sender ? edge.sender : edge.receiver, entry, total);
          else sums.part(index, edge.after == After::keep_later_part, entry) = total;
          total = 0;
        }
        carried[k] = total;
      });
      row = p.by_sender ? edges[n - 1].sender : edges[n - 1].receiver;
      barrier();
    }
  }
}

}  // namespace dnsd::gpu
