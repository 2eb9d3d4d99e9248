// The eigenvalues and eigenvectors of a symmetric matrix [d, d] by Jacobi's rotations, and
// functions of that matrix with their backward passes, over a lane type V.
#pragma once

#include "matrix.h"

namespace dnsd::DNSD_ISA {

template <class V>
class Jacobi {
  using T = Scalar<V>;

 public:
  template <class Allocate>
  DNSD_DEVICE Jacobi(Index d, Allocate tile)
      : degree(tile(d * d)), grad(tile(d * d)), d_(d), u_(tile(d * d)), work_(tile(d * d)) {}

  V *const degree, *const grad;

 protected:
  // After diagonalise, an eigenvalue. It may be overwritten.
  DNSD_DEVICE V& diagonal(Index k) const { return degree[k * d_ + k]; }

  // Of degree's symmetric part plus shift * I. An entry is small when it is so beside the two
  // diagonal entries that it joins plus `slack`, and that sum must be positive.
  DNSD_DEVICE void diagonalise(V shift, V slack) {
    V* m = degree;
    for (Index s = 0; s < d_; ++s)
      for (Index k = 0; k <= s; ++k) {
        const V mean = (m[s * d_ + k] + m[k * d_ + s]) / 2;
        m[s * d_ + k] = m[k * d_ + s] = mean + (s == k ? shift : V{});
        u_[s * d_ + k] = u_[k * d_ + s] = splat<V>(s == k);
      }
    // Convergence is quadratic: a round or so for each doubling of d, and a few more.
    Index rounds = sizeof(T) == 4 ? 4 : 6;
    for (Index size = 2; size <= d_; size *= 2) ++rounds;
    while (rounds-- && !is_diagonal(m, slack))
      for (Index p = 0; p < d_; ++p)
        for (Index q = p + 1; q < d_; ++q) rotate(m, p, q, slack);
    for (Index k = 0; k < d_; ++k) {
      V* row = u_ + k * d_;  // rounding has let its length drift from 1
      const V excess = (dot(row, row, d_) - 1) / 2;
      for (Index s = 0; s < d_; ++s) row[s] -= excess * row[s];
    }
  }

  // The matrix with these eigenvectors, whose eigenvalue k multiplies a value as scaled(k, value).
  template <class Scaled>
  DNSD_DEVICE const V* assemble(Scaled scaled) {
    for (Index k = 0; k < d_; ++k)
      for (Index s = 0; s < d_; ++s) work_[k * d_ + s] = scaled(k, u_[k * d_ + s]);
    product(degree, transposed(u_, d_), row_major(work_, d_), d_, d_, d_);
    return degree;
  }

  // The gradient of degree, from grad. scaled(s, k, value) multiplies by the function's divided
  // difference between those two eigenvalues.
  template <class Scaled>
  DNSD_DEVICE const V* assemble_backward(Scaled scaled) {
    product(work_, row_major(u_, d_), row_major(grad, d_), d_, d_, d_);
    product(grad, row_major(work_, d_), transposed(u_, d_), d_, d_, d_);
    for (Index s = 0; s < d_; ++s)
      for (Index k = 0; k <= s; ++k) {
        const V mean = (grad[s * d_ + k] + grad[k * d_ + s]) / 2;
        grad[s * d_ + k] = grad[k * d_ + s] = scaled(s, k, mean);
      }
    product(work_, transposed(u_, d_), row_major(grad, d_), d_, d_, d_);
    product(grad, row_major(work_, d_), row_major(u_, d_), d_, d_, d_);
    return grad;
  }

  const Index d_;

 private:
  // In every lane. Further rounds would then change nothing, so no lane's result depends on
  // another.
  DNSD_DEVICE bool is_diagonal(const V* m, V slack) const {
    V unsettled{};
    for (Index p = 0; p < d_; ++p)
      for (Index q = p + 1; q < d_; ++q) {
        const V off = m[p * d_ + q] / (m[p * d_ + p] + m[q * d_ + q] + slack);
        unsettled = is_settled(off) ? unsettled : splat<V>(1);
      }
    return !any(unsettled != 0);
  }

  // An entry below rounding counts as zero; left alone it would shrink into slow subnormals.
  static DNSD_INLINE auto is_settled(V off) {
    return off * off < T(sizeof(T) == 4 ? 1e-18 : 1e-36);
  }

  DNSD_DEVICE void rotate(V* m, Index p, Index q, V slack) {
    const V pp = m[p * d_ + p], qq = m[q * d_ + q], size = pp + qq + slack;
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

  V* const u_;  // the eigenvectors, in its rows
  V* const work_;
};

}  // namespace dnsd::DNSD_ISA
