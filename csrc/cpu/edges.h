// What the edge kernels are asked to do. `Sheaf` lays out their arrays and picks among them.
#pragma once

#include "elementary.h"
#include "runtime.h"
#include "simd.h"

namespace dnsd::DNSD_ISA {

// Over the edges that a node receives, with w = scale_i scale_j edge_weight_e and any gates.
enum class Sum {
  cross,    // of w A^T B X_j
  degree,   // of w A^T A
  weights,  // of w
};

template <class T>
struct EdgeJob {
  Rows by_receiver, by_sender;
  MapShape map;
  Index f;
  const T *scale, *edge_weight;  // either may be null
  T* grad_edge_weight;           // or null; the backward pass adds to it

  // A and B come from p_i + q_j, tables with rows of `pitch` numbers. If `factored` they hold
  // e^-2P and e^2Q, and tanh(P + Q) = (q - p) / (q + p).
  const T *p, *q;
  T *grad_p, *grad_q;  // rows of `grad_pitch` numbers; the backward pass adds to them
  Index pitch, grad_pitch;
  bool factored;

  // In place of tables: [edges, 2, width], or with a map on one end [edges, width].
  const T* given;
  T* grad_given;  // or null; the backward pass adds to it

  // With edge_dim > 0, P + Q gains the sum of attr[e][k] times row k of `linear`, whose rows are
  // like the tables'. The backward pass adds to both gradients; the first may be null. Only the
  // diagonal kernel takes them with factored tables.
  Index edge_dim;
  const T *attr, *linear;
  T* grad_attr;

  // With types > 0, P + Q gains the row of `type_table` for the edge's type. Those rows are like
  // q's: with factored tables, and no edge features, they hold exponentials too.
  Index types;
  const std::int64_t* edge_type;
  const T* type_table;

  // Beyond the types, only the matrix and the function kernel take any.
  const Stages* stages;
  int own, cross;  // for the function kernel; the gradient of X_i follows the tables' in grad_p

  // The gradients that all edges share, to add to: those of `linear` and of `type_table`, and then
  // those of the later stages' parameters.
  Index shared_size;
  T* grad_shared;

  // S [nodes, d, d], or null. With it, each w S_i A^T B S_j is clamped to [-1, 1] and takes the
  // place of w A^T B. Its gradient follows the tables' in the rows of grad_p and grad_q.
  const T* root;

  Sum sum;
  bool backward;
  bool transposed;  // not backward, but it only sums the gradient of x. Not with `Packing`.
  Index stride;     // of these three
  const T* x;       // for Sum::cross
  const T* grad;    // of the sums; for the other two, that plus its transpose
  T* out;           // the sums; or backwards, for Sum::cross, the gradient of x
  bool accumulate;  // backwards: add to `out` as it is

  // For d x d maps: their gradient is summed over this many pairs of x and grad, which lie that far
  // apart. The gradient of x is the first pair's.
  Index pairs, pair_step;

  bool has_terms() const { return edge_dim || types; }
  T* type_sums(T* shared_sums) const { return shared_sums + edge_dim * pitch; }
  T* stage_sums(T* shared_sums) const { return type_sums(shared_sums) + types * pitch; }
  Index given_pitch() const { return stages->ends == Ends::both ? 2 * map.width : map.width; }
};

// e^(2 term), for an edge's own term beside factored tables. There |P + Q| < 20, so past the clamp
// the tanh is 1 to rounding, and below it nothing overflows.
template <class V>
DNSD_INLINE V exp_of_term(V term) {
  return exp_of_twice(clamp(term, 30));
}

// For diagonal maps a vector has stalks in its lanes, so that the maps multiply a state as they
// are. A group of stalks takes one vector of a table and `vectors` of a state. In each half of a
// vector the group is repeated `repeats` times. A table has A in the lower half and B in the upper,
// and a state has another feature in each repeat.
template <class V>
struct Packing {
  static constexpr int kHalf = kLanes<V> / 2;
  static constexpr int kChunk = kSingle<V> ? 8 : 4;  // a state's vectors in one loop over edges
  Index stalks = 0, groups = 0, repeats = 0, vectors = 0;

  Packing(Index d, Index f) {
    constexpr Index map_cost = 4;  // in vectors of a state
    Index least = -1;
    for (Index n = smaller(d, kHalf); n >= 1; --n) {
      const Index length = parts_of(f, kHalf / n * 2);
      const Index cost = parts_of(d, n) * (length + map_cost * parts_of(length, kChunk));
      if (least >= 0 && cost >= least) continue;
      least = cost, stalks = n, groups = parts_of(d, n), repeats = kHalf / n, vectors = length;
    }
  }
};

// The shapes whose diagonal maps need no packed states, as a state fits the registers in vectors of
// 8 numbers. A table's row has A and B in half a vector each, or for d > 4 in a vector each.
struct Unpacked {
  template <class V>
  static constexpr bool kExists = kSingle<V> && kLanes<V> >= 8;
  static constexpr int kLongest = 4;  // vectors of one stalk

  static constexpr int most_stalks(int vectors) { return vectors == 1 ? 8 : 10 / vectors; }

  static bool fits(Index d, Index f) {
    return f > 0 && f <= 8 * kLongest && d <= most_stalks(int(parts_of(f, 8)));
  }
};

template <class T>
void walk_diagonal(const EdgeJob<T>&, Threads);
template <class T>
void walk_matrix(const EdgeJob<T>&, Threads);
template <class T>
void walk_function(const EdgeJob<T>&, Threads);  // Sum::cross, with a function or stalk weights
template <class T>
void walk_identity(const EdgeJob<T>&, Threads);  // no gates and no root
void walk_unpacked(const EdgeJob<float>&, Threads);  // Sum::cross, which it does not accumulate

}  // namespace dnsd::DNSD_ISA
