// Vectors for the instruction set that this file is being compiled for.
//
// Everything built per instruction set lives in the namespace DNSD_ISA and instantiates no run-time
// code of the standard library: the linker keeps one copy of a shared inline function, and that
// copy could hold instructions that the machine lacks.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "problem.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace dnsd::DNSD_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// The vector registers, which bound the blocks of sums that a loop can keep in them.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

// For a lambda in an inner loop.
#define DNSD_LAMBDA __attribute__((always_inline))

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vector = typename VectorOf<T, Bytes>::type;
template <class V>
using Scalar = std::decay_t<decltype(std::declval<V>()[0])>;
template <class V>
constexpr bool kSingle = sizeof(Scalar<V>) == 4;
template <class V>
using Bits = Vector<std::conditional_t<kSingle<V>, std::uint32_t, std::uint64_t>, sizeof(V)>;
template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Scalar<V>);
// Shuffles are cheap inside a 16-byte granule and dear across granules.
template <class V>
constexpr int kGranule = 16 / sizeof(Scalar<V>);

DNSD_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }
DNSD_INLINE Index larger(Index a, Index b) { return a > b ? a : b; }
DNSD_INLINE Index parts_of(Index n, Index size) { return (n + size - 1) / size; }

// n numbers, rounded up to whole vectors.
template <class V>
DNSD_INLINE Index padded(Index n) {
  return parts_of(n, kLanes<V>) * kLanes<V>;
}

template <class V>
DNSD_INLINE V splat(Scalar<V> value) {
  return value - V{};
}

template <class V>
DNSD_INLINE V load(const Scalar<V>* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
DNSD_INLINE void store(Scalar<V>* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

// The first `count` lanes of a vector in memory. The rest read as zero and are never touched.
#ifdef __AVX2__
template <class V>
struct Prefix {
  using T = Scalar<V>;
  Index count;
  DNSD_INLINE bool has(int lane) const { return lane < count; }
#if defined(__AVX512F__)
  __mmask16 mask;
  DNSD_INLINE explicit Prefix(Index count) : count(count), mask((1u << count) - 1) {}
  DNSD_INLINE V load(const T* from) const {
    if constexpr (sizeof(V) == 32) return _mm256_maskz_loadu_ps(mask, from);
    else if constexpr (kSingle<V>) return _mm512_maskz_loadu_ps(mask, from);
    else return _mm512_maskz_loadu_pd(mask, from);
  }
  DNSD_INLINE void store(T* to, V v) const {
    if constexpr (sizeof(V) == 32) _mm256_mask_storeu_ps(to, mask, v);
    else if constexpr (kSingle<V>) _mm512_mask_storeu_ps(to, mask, v);
    else _mm512_mask_storeu_pd(to, mask, v);
  }
#else
  __m256i mask;
  DNSD_INLINE explicit Prefix(Index count)
      : count(count),
        mask(_mm256_cmpgt_epi32(_mm256_set1_epi32(int(count * sizeof(T) / 4)),
                                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))) {}
  DNSD_INLINE V load(const T* from) const {
    if constexpr (kSingle<V>) return _mm256_maskload_ps(from, mask);
    else return _mm256_maskload_pd(from, mask);
  }
  DNSD_INLINE void store(T* to, V v) const {
    if constexpr (kSingle<V>) _mm256_maskstore_ps(to, mask, v);
    else _mm256_maskstore_pd(to, mask, v);
  }
#endif
};

// Calls body(lanes) for the first `count` lanes, which are some but not all.
template <class V, class Body>
DNSD_INLINE void with_prefix(Index count, Body body) {
  body(Prefix<V>(count));
}
#else
// Arm's NEON and SSE2 have no masked loads. With the count known to the compiler, the first 8 bytes
// move as one piece, and no lane is tested inside a loop.
template <class V, int Count>
struct Prefix {
  using T = Scalar<V>;
  using Halves = Vector<double, 16>;
  static constexpr bool kHasHalf = Count >= kLanes<V> / 2;
  DNSD_INLINE bool has(int lane) const { return lane < Count; }
  DNSD_INLINE V load(const T* from) const {
    if constexpr (!kHasHalf) return V{from[0]};
    double half;
    std::memcpy(&half, from, sizeof half);
    V v = V(Halves{half, 0});
    if constexpr (Count == 3) v[2] = from[2];
    return v;
  }
  DNSD_INLINE void store(T* to, V v) const {
    if constexpr (kHasHalf) {
      const double half = Halves(v)[0];
      std::memcpy(to, &half, sizeof half);
    } else {
      to[0] = v[0];
    }
    if constexpr (Count == 3) to[2] = v[2];
  }
};

template <class V, int Count = kLanes<V> - 1, class Body>
DNSD_INLINE void with_prefix(Index count, Body body) {
  if constexpr (Count > 1)
    if (count < Count) return with_prefix<V, Count - 1>(count, body);
  body(Prefix<V, Count>());
}
#endif

// Prefix's interface for all lanes.
template <class V>
struct Whole {
  DNSD_INLINE bool has(int) const { return true; }
  DNSD_INLINE V load(const Scalar<V>* from) const { return DNSD_ISA::load<V>(from); }
  DNSD_INLINE void store(Scalar<V>* to, V v) const { DNSD_ISA::store(to, v); }
};

// Calls body(k, lanes) for each vector of n numbers.
template <class V, class Body>
DNSD_INLINE void over_vectors(Index n, Body body) {
  Index k = 0;
  for (; k + kLanes<V> <= n; k += kLanes<V>) body(k, Whole<V>());
  if (k < n) with_prefix<V>(n - k, [&](auto lanes) DNSD_LAMBDA { body(k, lanes); });
}

// Whether a comparison holds in some lane.
template <class Mask>
DNSD_INLINE bool any(Mask mask) {
#ifdef __aarch64__
  return vmaxvq_u32(uint32x4_t(mask)) != 0;
#else
  Scalar<Mask> found = 0;
  for (int lane = 0; lane < kLanes<Mask>; ++lane) found |= mask[lane];
  return found != 0;
#endif
}

template <class Pattern, class V, int... Lane>
DNSD_INLINE V shuffle(V a, V b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(Lane, kLanes<V>, kGranule<V>)...);
#else
  return __builtin_shuffle(a, b, Bits<V>{Pattern::source(Lane, kLanes<V>, kGranule<V>)...});
#endif
}

// Lane l of the result is lane Pattern::source(l) of a followed by b.
template <class Pattern, class V>
DNSD_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanes<V>>{});
}

// The same lane of the other half.
struct OtherHalf {
  static constexpr unsigned source(int lane, int lanes, int) { return lane ^ (lanes / 2); }
};

template <class V>
DNSD_INLINE V other_half(V v) {
  return shuffle<OtherHalf>(v, v);
}

// In each granule: a's even (or odd) lanes, then b's.
template <int Odd>
struct Alternate {
  static constexpr unsigned source(int lane, int lanes, int granule) {
    const int pick = 2 * (lane % granule) + Odd;
    return lane / granule * granule + pick % granule + pick / granule * lanes;
  }
};

// From b where the lane has the bit Span and from a elsewhere, with the lane's bits Flip flipped.
template <int Span, int Flip>
struct Fold {
  static constexpr unsigned source(int lane, int lanes, int) {
    return (lane ^ Flip) + (lane & Span ? lanes : 0);
  }
};

// Lane l of the result is the sum of the lanes of v[l], for l < Count; later lanes are zero.
template <int Count, class V, int Span = kLanes<V>>
DNSD_INLINE V sum_each(const V* v) {
  if constexpr (Count <= 0) {
    return V{};
  } else if constexpr (Span == 1) {
    return v[0];
  } else {
    constexpr int half = Span / 2;
    const V a = sum_each<Count, V, half>(v);
    V b{};
    if constexpr (Count > half) b = sum_each<Count - half, V, half>(v + half);
    if constexpr (half < kGranule<V>)
      return shuffle<Alternate<0>>(a, b) + shuffle<Alternate<1>>(a, b);
    else return shuffle<Fold<half, 0>>(a, b) + shuffle<Fold<half, half>>(a, b);
  }
}

template <class V>
DNSD_INLINE Scalar<V> sum_lanes(V v) {
  return sum_each<1>(&v)[0];
}

}  // namespace dnsd::DNSD_ISA
