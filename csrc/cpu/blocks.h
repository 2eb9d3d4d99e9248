// Products of a state [d, f] with a block that is a matrix [d, d], a diagonal [d] or one number.
#pragma once

#include "matrix.h"
#include "simd.h"

namespace dnsd::DNSD_ISA {

template <class V>
struct Blocks {
  Index d, f;
  Index size;  // of a block
  bool are_matrices;

  // out = m x, or += with Add. Only for a matrix must out not be x.
  template <bool Add = false>
  void times(V* out, const V* m, const V* x) const {
    if (are_matrices) return product<Add>(out, row_major(m, d), row_major(x, f), d, f, d);
    for (Index s = 0, span = d * f / size; s < size; ++s) {
      const V factor = m[s];
      for (Index k = s * span; k < (s + 1) * span; ++k)
        out[k] = Add ? out[k] + factor * x[k] : factor * x[k];
    }
  }

  // out = m^T x
  void turned_times(V* out, const V* m, const V* x) const {
    if (are_matrices) product(out, transposed(m, d), row_major(x, f), d, f, d);
    else times(out, m, x);
  }

  // Adds the gradient of m in m x, which is grad x^T.
  void times_backward(V* grad_m, const V* grad, const V* x) const {
    if (are_matrices) return product<true>(grad_m, row_major(grad, f), transposed(x, f), d, d, f);
    for (Index s = 0, span = d * f / size; s < size; ++s)
      grad_m[s] += dot(grad + s * span, x + s * span, span);
  }
};

// values [n] *= factor
template <class V, class Factor>
DNSD_INLINE void scale_all(V* values, Index n, Factor factor) {
  for (Index k = 0; k < n; ++k) values[k] *= factor;
}

}  // namespace dnsd::DNSD_ISA
