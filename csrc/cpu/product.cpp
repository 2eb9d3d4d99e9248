// The matrix products of tiles, in blocks of sums that fill the registers. Compiled once per
// instruction set.
#include "matrix.h"
#include "weights.h"

namespace dnsd::DNSD_ISA {
namespace {

// Blocks of 4 x 6 and 1 x 16 sums also fit Arm's registers, and take fewer instructions there.
#ifdef __aarch64__
constexpr bool kLargeBlocks = true;
#else
constexpr bool kLargeBlocks = false;
#endif

template <int M, int N, class V, class A, class B>
DNSD_INLINE void product_block(V* c, Index n, Matrix<A> a, Matrix<B> b, Index k, bool add,
                               Lookahead* ahead) {
  V sum[M][N] = {};
  do {
    Index steps = smaller(k, 16);
    if (ahead) ahead->advance(M * N * steps);
    k -= steps;
    do {
#pragma GCC unroll 4
      for (int i = 0; i < M; ++i)
#pragma GCC unroll 16
        for (int j = 0; j < N; ++j) sum[i][j] += a.data[i * a.row_step] * b.data[j * b.column_step];
      a.data += a.column_step;
      b.data += b.row_step;
    } while (--steps);
  } while (k);
  if (add) {
#pragma GCC unroll 4
    for (int i = 0; i < M; ++i)
#pragma GCC unroll 16
      for (int j = 0; j < N; ++j) sum[i][j] += c[i * n + j];
  }
#pragma GCC unroll 4
  for (int i = 0; i < M; ++i)
#pragma GCC unroll 16
    for (int j = 0; j < N; ++j) c[i * n + j] = sum[i][j];
}

// The width of the next block to try, for the columns that are left.
constexpr int narrower(int columns) { return columns - (columns > 8 ? 4 : columns > 4 ? 2 : 1); }

// M rows: as many blocks of N columns as fit, and then narrower ones.
template <int M, int N, class V, class A, class B>
__attribute__((noinline)) void product_rows(V* c, Index n, const Matrix<A>& left,
                                            const Matrix<B>& right, Index first, Index k, bool add,
                                            Lookahead* ahead) {
  const Matrix<A> a = left;
  Matrix<B> b = right;
  b.data += first * b.column_step;
  for (; first + N <= n; first += N, b.data += N * b.column_step)
    product_block<M, N>(c + first, n, a, b, k, add, ahead);
  if constexpr (N > 1)
    if (first < n) product_rows<M, narrower(N)>(c, n, left, right, first, k, add, ahead);
}

// sums [M, N vectors] += the products of the tile's lanes with the rows.
template <int M, int N, class V, class Lanes>
DNSD_INLINE void outer_block(Scalar<V>* sums, Index n, const V* tile, const Scalar<V>* rows,
                             Index stride, int count, Lanes lanes) {
  constexpr int width = kLanes<V>;
  const Scalar<V>* factors = reinterpret_cast<const Scalar<V>*>(tile);
  V sum[M][N] = {};
  for (int lane = 0; lane < count; ++lane, rows += stride) {
#pragma GCC unroll 4
    for (int i = 0; i < M; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < N; ++j)
        sum[i][j] += factors[i * width + lane] * lanes.load(rows + j * width);
  }
#pragma GCC unroll 4
  for (int i = 0; i < M; ++i)
#pragma GCC unroll 4
    for (int j = 0; j < N; ++j) sum[i][j] += lanes.load(sums + i * n + j * width);
#pragma GCC unroll 4
  for (int i = 0; i < M; ++i)
#pragma GCC unroll 4
    for (int j = 0; j < N; ++j) lanes.store(sums + i * n + j * width, sum[i][j]);
}

template <int M, int N = kRegisters / 8, class V>
DNSD_INLINE void outer_rows(Scalar<V>* sums, Index n, const V* tile, const Scalar<V>* rows,
                            Index stride, int count, Index k = 0) {
  for (; k + N * kLanes<V> <= n; k += N * kLanes<V>)
    outer_block<M, N>(sums + k, n, tile, rows + k, stride, count, Whole<V>());
  if constexpr (N > 1) outer_rows<M, N / 2>(sums, n, tile, rows, stride, count, k);
  else if (k < n)
    with_prefix<V>(n - k, [&](auto lanes) DNSD_LAMBDA {
      outer_block<M, 1>(sums + k, n, tile, rows + k, stride, count, lanes);
    });
}

}  // namespace

template <class V, class A, class B>
void blocked_product(V* c, const Matrix<A>& left, const Matrix<B>& b, Index m, Index n, Index k,
                     bool add, Lookahead* ahead) {
  constexpr int wide = kRegisters == 32 ? 4 : 3;
  Matrix<A> a = left;
  const auto rows = [&](auto run, int count) {
    run(c, n, a, b, 0, k, add, ahead);
    m -= count, c += count * n, a.data += count * a.row_step;
  };
  if constexpr (kLargeBlocks) {
    if (n % 6 == 0) {  // blocks of 4 columns could leave a narrow one
      while (m >= 4 && m != 5) rows(product_rows<4, 6, V, A, B>, 4);
      if (m >= 3) rows(product_rows<3, 6, V, A, B>, 3);
    }
  }
  while (m >= 4 && m != 5) rows(product_rows<4, wide, V, A, B>, 4);
  if (m >= 3) rows(product_rows<3, wide, V, A, B>, 3);
  if (m == 2) rows(product_rows<2, (kRegisters == 32 ? 8 : 4), V, A, B>, 2);
  if (m == 1) rows(product_rows<1, (kLargeBlocks ? 16 : 8), V, A, B>, 1);
}

template <class V>
void add_outer(Scalar<V>* sums, const V* tile, Index m, const Scalar<V>* rows, Index n,
               Index stride, int count, Lookahead& ahead) {
  for (; m >= 4; m -= 4, sums += 4 * n, tile += 4) {
    ahead.advance(4 * n);
    outer_rows<4>(sums, n, tile, rows, stride, count);
  }
  for (; m >= 1; m -= 1, sums += n, tile += 1) outer_rows<1>(sums, n, tile, rows, stride, count);
}

#define DNSD_PRODUCT(V, A, B)                                                                      \
  template void blocked_product(V*, const Matrix<A>&, const Matrix<B>&, Index, Index, Index, bool, \
                                Lookahead*);
#define DNSD_PRODUCTS(T)                        \
  DNSD_PRODUCT(Vector<T>, Vector<T>, Vector<T>) \
  DNSD_PRODUCT(Vector<T>, T, Vector<T>)         \
  DNSD_PRODUCT(Vector<T>, Vector<T>, T)         \
  template void add_outer(T*, const Vector<T>*, Index, const T*, Index, Index, int, Lookahead&);
DNSD_PRODUCTS(float)
DNSD_PRODUCTS(double)

}  // namespace dnsd::DNSD_ISA
