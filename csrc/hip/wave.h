// How the lanes of a wavefront share work and memory, whether there are 32 or 64 of them.
#pragma once

#include "numbers.h"

namespace dnsd::gpu {

// A size that is the constant N, or, for N = 0, given at run time.
template <int N>
DNSD_INLINE int size_or(Index given) {
  return N ? N : int(given);
}

// body(k) for each k < n. A given k goes to the same lane in every call.
template <class Body>
DNSD_INLINE void each(int n, Body body) {
#pragma unroll 1
  for (int k = lane(); k < n; k += lanes()) body(k);
}

// body(row, column) for each entry of a [rows, columns] array.
template <class Body>
DNSD_INLINE void each(int rows, int columns, Body body) {
  each(rows * columns, [&](unsigned k) { body(int(k / columns), int(k % columns)); });
}

// The sum of term(k) for k < n, by one lane.
template <class T, class Term>
DNSD_INLINE T own_sum(int n, Term term) {
  T total = 0;
  for (int k = 0; k < n; ++k) total += term(k);
  return total;
}

// done(row, the sum of term(row, k) for k < length), once for each row. Neighbouring lanes team up
// on a row, so that they read neighbouring numbers. All lanes must call it.
template <class T, class Term, class Done>
DNSD_INLINE void row_sums(int rows, int length, Term term, Done done) {
  int shift = 0;
  while ((1 << shift) < length && (1 << shift) < lanes()) ++shift;
  const int team = 1 << shift, member = lane() & (team - 1);
#pragma unroll 1
  for (int first = 0; first < rows; first += lanes() >> shift) {
    const int row = first + (lane() >> shift);
    T total = 0;
    if (row < rows)
      for (int k = member; k < length; k += team) total += term(row, k);
    for (int mask = team / 2; mask; mask /= 2) total += shuffle_xor(total, mask);
    if (row < rows && member == 0) done(row, total);
  }
}

// A block's working memory: shared memory if it fits there, and else its part of `workspace`.
template <class T>
struct Room {
  T* workspace;
  int size;   // numbers for each block
  int batch;  // edges or nodes at a time

  // Where the compiler knows that the memory is shared, it uses faster instructions.
  template <bool SurelyShared>
  DNSD_INLINE T* memory() const {
    if (SurelyShared || !workspace) return static_cast<T*>(shared_memory());
    return workspace + Index(block()) * size;
  }
};

}  // namespace dnsd::gpu
