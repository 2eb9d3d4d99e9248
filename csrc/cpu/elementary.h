// Elementary functions on vectors, good to about two units in the last place. All but log pass
// NaN on.
#pragma once

#include "simd.h"

namespace dnsd::DNSD_ISA {

template <class V>
DNSD_INLINE V clamp(V x, Scalar<V> limit) {
  const V high = splat<V>(limit), low = splat<V>(-limit);
  // x86's min and max return their second operand when either is NaN.
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64 && kSingle<V>) return _mm512_max_ps(low, _mm512_min_ps(high, x));
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32 && kSingle<V>) return _mm256_max_ps(low, _mm256_min_ps(high, x));
#endif
#if defined(__SSE2__)
  if constexpr (sizeof(V) == 16 && kSingle<V>) return _mm_max_ps(low, _mm_min_ps(high, x));
#endif
  // Arm's min and max return NaN when either operand is NaN.
#if defined(__aarch64__)
  if constexpr (kSingle<V>) return vmaxq_f32(low, vminq_f32(high, x));
  else return vmaxq_f64(low, vminq_f64(high, x));
#endif
  x = high < x ? high : x;
  return low > x ? low : x;
}

template <class V>
DNSD_INLINE V sqrt(V x) {
  for (int lane = 0; lane < kLanes<V>; ++lane) {
    if constexpr (kSingle<V>) x[lane] = __builtin_sqrtf(x[lane]);
    else x[lane] = __builtin_sqrt(x[lane]);
  }
  return x;
}

// e^(2x) = power * e^(2r), where power is a power of two and |r| <= ln(2) / 4; and tanh(r) = p / q,
// a Pade approximant that is exact to rounding there.
template <class V>
struct Exponential {
  V power, p, q;
};

template <class V>
DNSD_INLINE Exponential<V> split_exponential(V x) {
  using T = Scalar<V>;
  constexpr int mantissa = kSingle<V> ? 23 : 52;
  constexpr double ln2 = 0.693147180559945309417;
  // Adding this rounds to a whole number and leaves its biased exponent in the low bits.
  constexpr T shift = T(3ull << (mantissa - 1)) + (kSingle<V> ? 127 : 1023);
  const V shifted = x * T(2 / ln2) + shift;
  const V power = V(Bits<V>(shifted) << mantissa);
  const V r = x - (shifted - shift) * T(ln2 / 2), s = r * r;
  if constexpr (kSingle<V>) return {power, r * (s + 15), 6 * s + 15};
  else
    return {power, r * (((s + 378) * s + 17325) * s + 135135),
            ((28 * s + 3150) * s + 62370) * s + 135135};
}

// e^(2x), for an x at which that is a normal number.
template <class V>
DNSD_INLINE V exp_of_twice(V x) {
  const auto [power, p, q] = split_exponential(x);
  return power + power * (2 * p / (q - p));
}

// Results too small to be normal numbers are zero, and the largest is e^87 or e^708.
template <class V>
DNSD_INLINE V exp(V x) {
  constexpr Scalar<V> reach = kSingle<V> ? 87 : 708;
  const auto [power, p, q] = split_exponential(clamp(x, reach) / 2);
  return x < -reach ? V{} : power * ((q + p) / (q - p));
}

// ln x, for a positive normal number alone. With x = 2^n m and m near 1, it is n ln 2 plus the
// series of 2 artanh((m - 1) / (m + 1)).
template <class V>
DNSD_INLINE V log(V x) {
  using T = Scalar<V>;
  using Signed = decltype(V{} < V{});
  constexpr int mantissa = kSingle<V> ? 23 : 52;
  const Signed n = (Signed(x) - Signed(splat<V>(T(0.70710678118654752)))) >> mantissa;
  const V m = V(Bits<V>(x) - (Bits<V>(n) << mantissa));
  const V z = (m - 1) / (m + 1), square = z * z;
  V series{};
#pragma GCC unroll 11
  for (int k = kSingle<V> ? 9 : 21; k > 0; k -= 2) series = series * square + T(2.0 / k);
  return __builtin_convertvector(n, V) * T(0.693147180559945309417) + z * series;
}

// x where it is positive, and e^x - 1 elsewhere.
template <class V>
DNSD_INLINE V elu(V x) {
  const auto [power, p, q] = split_exponential(clamp(x, 40) / 2);
  return x > 0 ? x : ((power - 1) * q + (power + 1) * p) / (q - p);
}

// This form keeps its relative accuracy near zero, and is exactly +-1 at the clamp.
template <class V>
DNSD_INLINE V tanh(V x) {
  const auto [power, p, q] = split_exponential(clamp(x, kSingle<V> ? 10 : 20));
  const V below = power - 1, above = power + 1;
  return (below * q + above * p) / (above * q + below * p);
}

template <class V>
DNSD_INLINE V tanh_slope(V value) {
  return 1 - value * value;
}

template <class V>
__attribute__((noinline)) void tanh_all(V* out, const V* in, Index n) {
#pragma GCC unroll 2
  for (Index k = 0; k < n; ++k) out[k] = tanh(in[k]);
}

template <class V>
DNSD_INLINE V sigmoid(V x) {
  return x < Scalar<V>(kSingle<V> ? -87 : -708) ? V{} : 1 / (1 + exp(-x));
}

constexpr double kPi = 3.14159265358979323846;

// sin(pi x) for |x| <= 1/2, by its Taylor series.
template <class V>
DNSD_INLINE V sin_pi(V x) {
  using T = Scalar<V>;
  const V angle = T(kPi) * x, square = angle * angle;
  V series = splat<V>(1);
#pragma GCC unroll 11
  for (int n = kSingle<V> ? 12 : 22; n > 0; n -= 2)
    series = 1 - square * T(1.0 / (n * (n + 1))) * series;
  return angle * series;
}

}  // namespace dnsd::DNSD_ISA
