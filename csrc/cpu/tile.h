// Moves rows in memory to and from tiles. In a tile, tile[k][lane] is entry k of that lane's row,
// so code written for one edge or node serves a vector of them, whatever d and f are.
#pragma once

#include "simd.h"

namespace dnsd::DNSD_ISA {

// Granule g comes from rows[g * kGranule] + k.
template <class V>
DNSD_INLINE V load_granules(const Scalar<V>* const* rows, Index k) {
  [[maybe_unused]] const auto granule = [&](int g) {
    return Vector<float, 16>(load<Vector<Scalar<V>, 16>>(rows[g * kGranule<V>] + k));
  };
#if defined(__AVX512F__)
  __m512 v = _mm512_insertf32x4(_mm512_castps128_ps512(granule(0)), granule(1), 1);
  return V(_mm512_insertf32x4(_mm512_insertf32x4(v, granule(2), 2), granule(3), 3));
#elif defined(__AVX2__)
  return V(_mm256_insertf128_ps(_mm256_castps128_ps256(granule(0)), granule(1), 1));
#else
  return V(granule(0));
#endif
}

template <class V>
DNSD_INLINE Vector<Scalar<V>, 16> granule_of(V v, [[maybe_unused]] int g) {
  using Granule = Vector<Scalar<V>, 16>;
#if defined(__AVX512F__)
  const __m512 w = __m512(v);
  return Granule(g == 0   ? _mm512_castps512_ps128(w)
                 : g == 1 ? _mm512_extractf32x4_ps(w, 1)
                 : g == 2 ? _mm512_extractf32x4_ps(w, 2)
                          : _mm512_extractf32x4_ps(w, 3));
#elif defined(__AVX2__)
  return Granule(g == 0 ? _mm256_castps256_ps128(__m256(v)) : _mm256_extractf128_ps(__m256(v), 1));
#else
  return Granule(v);
#endif
}

template <class V>
DNSD_INLINE void transpose_granules(V* v) {
  constexpr int n = kGranule<V>;
#pragma GCC unroll 2
  for (int span = 1; span < n; span *= 2) {
    V next[n];
#pragma GCC unroll 2
    for (int k = 0; k < n / 2; ++k) {
      next[k] = shuffle<Alternate<0>>(v[2 * k], v[2 * k + 1]);
      next[k + n / 2] = shuffle<Alternate<1>>(v[2 * k], v[2 * k + 1]);
    }
#pragma GCC unroll 4
    for (int k = 0; k < n; ++k) v[k] = next[k];
  }
}

// For callers that walk consecutive rows: asks for the next batch's share of lines. One step of
// gather or scatter moves a vector per lane of a granule.
template <class V>
DNSD_INLINE void prefetch_next_batch(const Scalar<V>* first_row, Index n, Index k) {
  const std::uintptr_t at = reinterpret_cast<std::uintptr_t>(first_row) + (n + k) * sizeof(V);
  for (std::size_t byte = 0; byte < kGranule<V> * sizeof(V); byte += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(at + byte));
}

// tile [n] = (or += with Add) the rows base + index[lane] * stride.
template <bool Add = false, bool Consecutive = false, class V>
__attribute__((noinline)) void gather(V* tile, Index n, const Scalar<V>* base, const Index* index,
                                      Index stride) {
  constexpr int granule = kGranule<V>;
  const Scalar<V>* rows[kLanes<V>];
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes<V>; ++lane) rows[lane] = base + index[lane] * stride;
  Index k = 0;
  for (; k + granule <= n; k += granule) {
    if (Consecutive) prefetch_next_batch<V>(rows[0], n, k);
    V v[granule];
#pragma GCC unroll 4
    for (int r = 0; r < granule; ++r) v[r] = load_granules<V>(rows + r, k);
    transpose_granules(v);
#pragma GCC unroll 4
    for (int r = 0; r < granule; ++r) tile[k + r] = Add ? tile[k + r] + v[r] : v[r];
  }
  if (k < n && k > 0) {  // the last granule overlaps the one before
    V v[granule];
#pragma GCC unroll 4
    for (int r = 0; r < granule; ++r) v[r] = load_granules<V>(rows + r, n - granule);
    transpose_granules(v);
#pragma GCC unroll 4
    for (int r = 1; r < granule; ++r)
      if (const Index at = n - granule + r; at >= k) tile[at] = Add ? tile[at] + v[r] : v[r];
    return;
  }
  for (; k < n; ++k) {
    V v{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<V>; ++lane) v[lane] = rows[lane][k];
    tile[k] = Add ? tile[k] + v : v;
  }
}

// rows[lane] [n] = (or += with Add) factor * tile, for every lane. Rows may coincide.
template <bool Add, bool Consecutive = false, class V>
__attribute__((noinline)) void scatter(Scalar<V>* const* to, const V* tile, Index n, V factor) {
  Scalar<V>* rows[kLanes<V>];  // a copy that the stores cannot be taken to change
  std::memcpy(rows, to, sizeof rows);
  using Granule = Vector<Scalar<V>, 16>;
  constexpr int granule = kGranule<V>;
  Index k = 0;
  for (; k + granule <= n; k += granule) {
    if (Consecutive) prefetch_next_batch<V>(rows[0], n, k);
    V v[granule];
#pragma GCC unroll 4
    for (int r = 0; r < granule; ++r) v[r] = factor * tile[k + r];
    transpose_granules(v);
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<V>; ++lane) {
      const Granule part = granule_of(v[lane % granule], lane / granule);
      store(rows[lane] + k, Add ? load<Granule>(rows[lane] + k) + part : part);
    }
  }
  if (!Add && k < n && k > 0) {  // the last granule overlaps the one before
    V v[granule];
#pragma GCC unroll 4
    for (int r = 0; r < granule; ++r) v[r] = factor * tile[n - granule + r];
    transpose_granules(v);
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<V>; ++lane)
      store(rows[lane] + n - granule, granule_of(v[lane % granule], lane / granule));
    return;
  }
  for (; k < n; ++k) {
    const V v = factor * tile[k];
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<V>; ++lane)
      rows[lane][k] = Add ? rows[lane][k] + v[lane] : v[lane];
  }
}

// row [n] += the sum over the lanes of factor * tile.
template <class V>
__attribute__((noinline)) void add_lanes(Scalar<V>* row, const V* tile, Index n, V factor) {
  constexpr int lanes = kLanes<V>;
  Index k = 0;
  for (; k + lanes <= n; k += lanes) {
    V v[lanes];
#pragma GCC unroll 16
    for (int r = 0; r < lanes; ++r) v[r] = factor * tile[k + r];
    store(row + k, load<V>(row + k) + sum_each<lanes>(v));
  }
  for (; k < n; ++k) row[k] += sum_lanes(factor * tile[k]);
}

// A vector of consecutive nodes. Spare lanes repeat the first, and write to `discard`.
template <class V>
class NodeBatch {
  using T = Scalar<V>;

 public:
  NodeBatch(Index first, Index end, T* discard)
      : count(smaller(kLanes<V>, end - first)), discard_(discard) {
    for (int lane = 0; lane < kLanes<V>; ++lane) nodes_[lane] = first + (lane < count ? lane : 0);
  }

  void read(V* tile, const void* from, Index n) const {
    gather<false, true>(tile, n, static_cast<const T*>(from), nodes_, n);
  }

  void write(void* to, const V* tile, Index n) const {
    T* rows[kLanes<V>];
    for (int lane = 0; lane < kLanes<V>; ++lane)
      rows[lane] = lane < count ? static_cast<T*>(to) + nodes_[lane] * n : discard_;
    scatter<false, true>(rows, tile, n, splat<V>(1));
  }

  const Index count;

 private:
  T* const discard_;
  Index nodes_[kLanes<V>];
};

}  // namespace dnsd::DNSD_ISA
