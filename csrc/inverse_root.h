// S = (I + D)^(-1/2) for symmetric D [d, d], and its backward pass, over a lane type V.
//
// Jacobi rotations give I + D = U diag(l) U^T. The backward pass divides by sums of the roots of
// eigenvalues, never by their differences, so ties are no special case.
#pragma once

#include "matrix.h"

namespace dnsd::DNSD_ISA {

template <class V>
class InverseRoot {
  using T = Scalar<V>;

 public:
  template <class Allocate>
  DNSD_DEVICE InverseRoot(Index d, Allocate tile)
      : degree(tile(d * d)), grad(tile(d * d)), d_(d), u_(tile(d * d)), work_(tile(d * d)) {}

  // Reads degree; returns S.
  DNSD_DEVICE const V* forward() {
    diagonalise();
    for (Index k = 0; k < d_; ++k)
      for (Index s = 0; s < d_; ++s) work_[k * d_ + s] = u_[k * d_ + s] / root(k);
    product(degree, transposed(u_, d_), row_major(work_, d_), d_, d_, d_);
    return degree;
  }

  // Also reads grad; returns D's gradient.
  DNSD_DEVICE const V* backward() {
    diagonalise();
    product(work_, row_major(u_, d_), row_major(grad, d_), d_, d_, d_);
    product(grad, row_major(work_, d_), transposed(u_, d_), d_, d_, d_);
    for (Index s = 0; s < d_; ++s)
      for (Index k = 0; k <= s; ++k) {
        const V mean = (grad[s * d_ + k] + grad[k * d_ + s]) / 2;
        grad[s * d_ + k] = grad[k * d_ + s] = -mean / (root(s) * root(k) * (root(s) + root(k)));
      }
    product(work_, transposed(u_, d_), row_major(grad, d_), d_, d_, d_);
    product(grad, row_major(work_, d_), row_major(u_, d_), d_, d_, d_);
    return grad;
  }

  V *const degree, *const grad;

 private:
  DNSD_DEVICE V root(Index k) const { return degree[k * d_ + k]; }

  // Leaves the eigenvectors in the rows of u_, and the eigenvalues' roots on degree's diagonal.
  DNSD_DEVICE void diagonalise() {
    V* m = degree;
    // Where I is below D's rounding, it grows, so that no eigenvalue is negative.
    V shift{};
    for (Index s = 0; s < d_; ++s) shift += m[s * d_ + s] * T(sizeof(T) == 4 ? 0x1p-19 : 0x1p-48);
    shift = shift > 1 ? shift : splat<V>(1);
    for (Index s = 0; s < d_; ++s)
      for (Index k = 0; k <= s; ++k) {
        m[s * d_ + k] = m[k * d_ + s] = (m[s * d_ + k] + m[k * d_ + s]) / 2 + (s == k ? shift : V{});
        u_[s * d_ + k] = u_[k * d_ + s] = splat<V>(s == k);
      }
    // Convergence is quadratic: a round or so for each doubling of d, and a few more.
    Index rounds = sizeof(T) == 4 ? 4 : 6;
    for (Index size = 2; size <= d_; size *= 2) ++rounds;
    while (rounds-- && !is_diagonal(m))
      for (Index p = 0; p < d_; ++p)
        for (Index q = p + 1; q < d_; ++q) rotate(m, p, q);
    for (Index k = 0; k < d_; ++k) {
      m[k * d_ + k] = sqrt(m[k * d_ + k]);
      V* row = u_ + k * d_;  // rounding has let its length drift from 1
      const V excess = (dot(row, row, d_) - 1) / 2;
      for (Index s = 0; s < d_; ++s) row[s] -= excess * row[s];
    }
  }

  // In every lane. Further rounds would then change nothing, so no lane's result depends on
  // another.
  DNSD_DEVICE bool is_diagonal(const V* m) const {
    V unsettled{};
    for (Index p = 0; p < d_; ++p)
      for (Index q = p + 1; q < d_; ++q) {
        const V off = m[p * d_ + q] / (m[p * d_ + p] + m[q * d_ + q]);
        unsettled = is_settled(off) ? unsettled : splat<V>(1);
      }
    return !any(unsettled != 0);
  }

  // An entry below rounding counts as zero; left alone it would shrink into slow subnormals.
  static DNSD_INLINE auto is_settled(V off) {
    return off * off < T(sizeof(T) == 4 ? 1e-18 : 1e-36);
  }

  DNSD_DEVICE void rotate(V* m, Index p, Index q) {
    const V pp = m[p * d_ + p], qq = m[q * d_ + q], size = pp + qq;
    const V off = m[p * d_ + q] / size, gap = (qq - pp) / (2 * size);
    const V reach = sqrt(gap * gap + off * off);
    const V tangent = is_settled(off) ? V{} : off / (gap < 0 ? gap - reach : gap + reach);
    const V cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine;
    const auto turn = [&](V& a, V& b) {
      const V first = cosine * a - sine * b;
      b = sine * a + cosine * b, a = first;
    };
    const V shift = tangent * m[p * d_ + q];
    for (Index k = 0; k < d_; ++k) {
      turn(u_[p * d_ + k], u_[q * d_ + k]);
      if (k == p || k == q) continue;
      turn(m[p * d_ + k], m[q * d_ + k]);
      m[k * d_ + p] = m[p * d_ + k], m[k * d_ + q] = m[q * d_ + k];
    }
    m[p * d_ + p] = pp - shift, m[q * d_ + q] = qq + shift;
    m[p * d_ + q] = m[q * d_ + p] = V{};
  }

  const Index d_;
  V *const u_, *const work_;
};

}  // namespace dnsd::DNSD_ISA
