// Small matrix products over a lane type: each lane holds another edge's or node's matrix.
#pragma once

#include "problem.h"

namespace dnsd::DNSD_ISA {

// Entries are lanes, or plain numbers that all lanes share.
template <class E>
struct Matrix {
  const E* data;
  Index row_step, column_step;
};

template <class E>
DNSD_INLINE Matrix<E> row_major(const E* data, Index columns) {
  return {data, columns, 1};
}

// The transpose of a row-major matrix with that many columns.
template <class E>
DNSD_INLINE Matrix<E> transposed(const E* data, Index columns) {
  return {data, 1, columns};
}

#ifdef DNSD_ON_GPU

// c [m, n] = a [m, k] b [k, n], or += with Add. Blocks of sums would cost a GPU too many registers.
template <bool Add = false, class V, class A, class B>
DNSD_INLINE void product(V* c, Matrix<A> a, Matrix<B> b, Index m, Index n, Index k) {
  for (int i = 0; i < m; ++i)
    for (int j = 0; j < n; ++j) {
      V total = Add ? c[i * n + j] : V{};
#pragma unroll 1
      for (int t = 0; t < k; ++t)
        total +=
            a.data[i * a.row_step + t * a.column_step] * b.data[t * b.row_step + j * b.column_step];
      c[i * n + j] = total;
    }
}

#else

template <bool Add, int M, int N, class V, class A, class B>
DNSD_INLINE void product_block(V* c, Index n, Matrix<A> a, Matrix<B> b, Index k) {
  V sum[M][N];
#pragma GCC unroll 4
  for (int i = 0; i < M; ++i)
#pragma GCC unroll 4
    for (int j = 0; j < N; ++j) sum[i][j] = Add ? c[i * n + j] : V{};
  do {
#pragma GCC unroll 4
    for (int i = 0; i < M; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < N; ++j) sum[i][j] += a.data[i * a.row_step] * b.data[j * b.column_step];
    a.data += a.column_step;
    b.data += b.row_step;
  } while (--k);
#pragma GCC unroll 4
  for (int i = 0; i < M; ++i)
#pragma GCC unroll 4
    for (int j = 0; j < N; ++j) c[i * n + j] = sum[i][j];
}

template <bool Add, int M, class V, class A, class B>
DNSD_INLINE void product_rows(V* c, Matrix<A> a, Matrix<B> b, Index n, Index k) {
  Index left = n;
  for (; left > 4 || left == 3; left -= 3, c += 3, b.data += 3 * b.column_step)
    product_block<Add, M, 3>(c, n, a, b, k);
  for (; left >= 2; left -= 2, c += 2, b.data += 2 * b.column_step)
    product_block<Add, M, 2>(c, n, a, b, k);
  if (left) product_block<Add, M, 1>(c, n, a, b, k);
}

// c [m, n] = a [m, k] b [k, n], or += with Add; k >= 1. A 4 x 3 block of sums and its operands
// fill the 16 vector registers of AVX2.
template <bool Add, class V, class A, class B>
DNSD_INLINE void inline_product(V* c, Matrix<A> a, Matrix<B> b, Index m, Index n, Index k) {
  for (; m >= 4; m -= 4, c += 4 * n, a.data += 4 * a.row_step) product_rows<Add, 4>(c, a, b, n, k);
  if (m == 3) product_rows<Add, 3>(c, a, b, n, k);
  if (m == 2) product_rows<Add, 2>(c, a, b, n, k);
  if (m == 1) product_rows<Add, 1>(c, a, b, n, k);
}

template <bool Add = false, class V, class A, class B>
__attribute__((noinline)) void product(V* c, Matrix<A> a, Matrix<B> b, Index m, Index n, Index k) {
  inline_product<Add>(c, a, b, m, n, k);
}

// Inlined where the sizes are constants.
template <class Shape, bool Add, class V, class A, class B>
DNSD_INLINE void shaped_product(V* c, Matrix<A> a, Matrix<B> b, Index m, Index n, Index k) {
  if constexpr (Shape::d != 0) inline_product<Add>(c, a, b, m, n, k);
  else product<Add>(c, a, b, m, n, k);
}

#endif

// The sum of term(k) for k < n, in four chains so that no addition waits for the last.
template <class V, class Term>
DNSD_INLINE V sum_of(Index n, Term term) {
  V a{}, b{}, c{}, d{};
  const Index whole = n & ~Index(3);
  for (Index k = 0; k < whole; k += 4)
    a += term(k), b += term(k + 1), c += term(k + 2), d += term(k + 3);
  for (Index k = whole; k < n; ++k) a += term(k);
  return (a + b) + (c + d);
}

template <class V>
DNSD_INLINE V sum(const V* a, Index n) {
  return sum_of<V>(n, [=](Index k) { return a[k]; });
}

template <class V, class B>
DNSD_INLINE V dot(const V* a, const B* b, Index n) {
  return sum_of<V>(n, [=](Index k) { return a[k] * b[k]; });
}

}  // namespace dnsd::DNSD_ISA
