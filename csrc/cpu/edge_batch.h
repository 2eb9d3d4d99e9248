// A vector of consecutive edges, one in each lane, and the moves between their tiles and the nodes'
// rows. A batch runs on from one row into the next, so short rows fill it as well as long ones.
#pragma once

#include "matrix.h"
#include "walk.h"

namespace dnsd::DNSD_ISA {

template <class V>
class EdgeBatch {
  using T = Scalar<V>;
  static constexpr int kWidth = kLanes<V>;

 public:
  explicit EdgeBatch(const WalkView<T>& view) : view_(&view) {}

  // Calls body() with each batch of the block in place.
  template <class Body>
  DNSD_INLINE void each(Block<T> block, Body body) {
    for (const Piece<T>& piece : block)
      for (Index e = piece.begin; e < piece.end;) {
        if (count == 0) first_ = e;
        const int end = int(smaller(kWidth, count + piece.end - e));
        runs_[run_count_++] = {&piece, count, end};
        for (e += end - count; count < end; ++count) near[count] = piece.near;
        if (count == kWidth) fill(), body(), count = run_count_ = 0;
      }
    if (count > 0) fill(), body(), count = run_count_ = 0;
  }

  bool is_one_row() const { return run_count_ == 1; }

  // The values, with zero in the spare lanes.
  V used_lanes(V values) const {
    for (int lane = count; lane < kWidth; ++lane) values[lane] = 0;
    return values;
  }

  // The next batch's far rows of an array [nodes, n].
  void prefetch(const T* array, Index n) const {
    for (int lane = 0; lane < kWidth; ++lane) prefetch_row(array + next_[lane] * n, n);
  }

  // tile = the first n raw values, or with factored tables their tanh; n is in whole vectors.
  __attribute__((noinline)) void read_tables(V* tile, Index n) const {
    const Index pitch = view_->pitch;
    const Index *receivers = view_->sends ? far : near, *senders = view_->sends ? near : far;
    for (Index k = 0; k < n; k += kWidth) {
      const T *p = view_->p + k, *q = view_->q + k, *ahead = view_->far_table + k;
      const auto read = [&](auto combine) DNSD_LAMBDA {
        transpose<V>(
            [&](int lane) DNSD_LAMBDA {
              __builtin_prefetch(ahead + next_[lane] * pitch);
              return combine(load<V>(p + receivers[lane] * pitch),
                             load<V>(q + senders[lane] * pitch), lane);
            },
            [&](int r, V column) DNSD_LAMBDA { tile[k + r] = column; });
      };
      const auto of_type = [&](int lane) DNSD_LAMBDA {
        return load<V>(view_->type_table + type_rows_[lane] + k);
      };
      const auto ratio = [](V a, V b) DNSD_LAMBDA { return (b - a) / (b + a); };
      const bool factored = kSingle<V> && view_->factored;
      if (factored && view_->types)
        read([&](V a, V b, int lane) DNSD_LAMBDA { return ratio(a, b * of_type(lane)); });
      else if (factored) read([&](V a, V b, int) DNSD_LAMBDA { return ratio(a, b); });
      else if (view_->types)
        read([&](V a, V b, int lane) DNSD_LAMBDA { return a + b + of_type(lane); });
      else read([](V a, V b, int) DNSD_LAMBDA { return a + b; });
    }
  }

  // Adds factor * tile [n] to the rows `to` of the pieces, from `at` on; and the same to the far
  // nodes' rows of far_sums, and to the types' rows of type_sums. Each may be null. n is in whole
  // vectors.
  __attribute__((noinline)) void add(T* Piece<T>::* to, T* far_sums, Index at, const V* tile,
                                     Index n, V factor, T* type_sums = nullptr) const {
    const Index pitch = view_->grad_pitch;
    const int used = count;
    for (Index k = 0; k < n; k += kWidth) {
      V rows[kWidth];
      transpose<V>([&](int r) DNSD_LAMBDA { return factor * tile[k + r]; },
                   [&](int lane, V row) DNSD_LAMBDA { rows[lane] = row; });
      for (int lane = 0; far_sums && lane < used; ++lane) {
        __builtin_prefetch(far_sums + next_[lane] * pitch + at + k);
        T* row = far_sums + far[lane] * pitch + at + k;
        store(row, load<V>(row) + rows[lane]);
      }
      for (int lane = 0; type_sums && lane < used; ++lane) {
        T* row = type_sums + type_rows_[lane] + k;
        store(row, load<V>(row) + rows[lane]);
      }
      for (const Run* run = runs_; to && run < runs_ + run_count_; ++run) {
        T* row = run->piece->*to + at + k;
        store(row, load<V>(row) + sum(rows + run->begin, run->end - run->begin));
      }
    }
  }

  // Each piece's state += its lanes of the tile [d, f].
  __attribute__((noinline)) void add_to_states(const V* tile) const {
    over_vectors<V>(view_->stride, [&](Index k, auto lanes) DNSD_LAMBDA {
      V rows[kWidth];
      transpose<V>([&](int r) DNSD_LAMBDA { return lanes.has(r) ? tile[k + r] : V{}; },
                   [&](int lane, V row) DNSD_LAMBDA { rows[lane] = row; });
      for (const Run* run = runs_; run < runs_ + run_count_; ++run) {
        T* row = run->piece->state + k;
        lanes.store(row, lanes.load(row) + sum(rows + run->begin, run->end - run->begin));
      }
    });
  }

  // Each piece's state [d, f] += blocks^T times the far states. Here the features are in the lanes,
  // so that a state is read as it lies.
  template <int Rows = 8>
  DNSD_INLINE void apply(const V* blocks, Index first_row = 0) const {
    for (; first_row + Rows <= view_->map.d; first_row += Rows) apply_rows<Rows>(blocks, first_row);
    if constexpr (Rows > 1)
      if (first_row < view_->map.d) apply<Rows - 1>(blocks, first_row);
  }

  // `apply` for blocks that are diagonals [d].
  template <int Rows = 8>
  DNSD_INLINE void apply_diagonals(const V* diagonals, Index first_row = 0) const {
    for (; first_row + Rows <= view_->map.d; first_row += Rows)
      apply_diagonal_rows<Rows>(diagonals, first_row);
    if constexpr (Rows > 1)
      if (first_row < view_->map.d) apply_diagonals<Rows / 2>(diagonals, first_row);
  }

  // tile [d] = for each stalk, the dot product of the near and the far state.
  __attribute__((noinline)) void stalk_products(V* tile) const {
    const Index f = view_->f, channels = view_->stride;
    const T *near_rows[kWidth], *far_rows[kWidth];
    for (int lane = 0; lane < kWidth; ++lane) {
      near_rows[lane] = view_->near_states + near[lane] * channels;
      far_rows[lane] = view_->far_states + far[lane] * channels;
    }
    for (Index at = 0; at < channels; at += f) {
      V sums[kWidth] = {};
      over_vectors<V>(f, [&](Index k, auto lanes) DNSD_LAMBDA {
#pragma GCC unroll 16
        for (int lane = 0; lane < kWidth; ++lane)
          sums[lane] += lanes.load(near_rows[lane] + at + k) * lanes.load(far_rows[lane] + at + k);
      });
      *tile++ = sum_each<kWidth>(sums);
    }
  }

  // Each edge's entry of the weights' gradient += scale * value.
  void add_to_weights(V value) const {
    T values[kWidth];
    store(values, scale * value);
    for (int lane = 0; lane < count; ++lane)
      view_->grad_edge_weight[view_->rows.edge[first_ + lane]] += values[lane];
  }

  // The edges' positions in the user's order.
  void positions(Index* out) const {
    for (int lane = 0; lane < kWidth; ++lane)
      out[lane] = view_->rows.edge[first_ + smaller(lane, count - 1)];
  }

  // Spare lanes repeat the last edge, and nothing of them is written.
  int count = 0;
  Index near[kWidth], far[kWidth];
  V scale, weight;  // scale_i scale_j, and that times edge_weight

 private:
  // The lanes that belong to one piece.
  struct Run {
    const Piece<T>* piece;
    int begin, end;
  };

  __attribute__((noinline)) void fill() {
    const std::int32_t* other = view_->rows.other + first_;
    if (count == kWidth && first_ + 2 * kWidth <= view_->edges) {
      for (int lane = 0; lane < kWidth; ++lane)
        far[lane] = other[lane], next_[lane] = other[kWidth + lane];
    } else {
      for (int lane = 0; lane < kWidth; ++lane) {
        const Index used = smaller(lane, count - 1);
        next_[lane] = far[lane] = other[used], near[lane] = near[used];
      }
    }
    for (int lane = 0; view_->types && lane < kWidth; ++lane)
      type_rows_[lane] = view_->type_row(first_ + smaller(lane, count - 1));
    T values[kWidth];
    scale = splat<V>(1);
    if (const T* scales = view_->scale) {
      for (int lane = 0; lane < kWidth; ++lane)
        values[lane] = scales[near[lane]] * scales[far[lane]];
      asm("" : "+m"(values));  // inserting them lane by lane is slower
      scale = load<V>(values);
    }
    weight = scale;
    if (view_->edge_weight) {
      Index edges[kWidth];
      positions(edges);
      for (int lane = 0; lane < kWidth; ++lane) values[lane] = view_->edge_weight[edges[lane]];
      weight *= load<V>(values);
    }
  }

  template <int Rows>
  __attribute__((noinline)) void apply_rows(const V* blocks, Index first_row) const {
    const Index f = view_->f;
    Index k = 0;
    for (; k + kWidth <= f; k += kWidth) apply_span<Rows, V>(blocks, first_row, k, Whole<V>());
    if constexpr (kWidth == 16) {
      using Half = Vector<T, 32>;
      if (k < f && f - k <= 8)
        return apply_last_span<Rows, Half>(blocks, first_row, k);
    }
    if (k < f) apply_last_span<Rows, V>(blocks, first_row, k);
  }

  template <int Rows, class W>
  DNSD_INLINE void apply_last_span(const V* blocks, Index first_row, Index k) const {
    with_prefix<W>(view_->f - k, [&](auto lanes) DNSD_LAMBDA {
      apply_span<Rows, W>(blocks, first_row, k, lanes);
    });
  }

  template <int Rows, class W, class Lanes>
  DNSD_INLINE void apply_span(const V* blocks, Index first_row, Index k, Lanes lanes) const {
    const Index d = view_->map.d, f = view_->f, channels = d * f;
    const T* states = view_->far_states + k;
    for (const Run* run = runs_; run < runs_ + run_count_; ++run) {
      W sums[Rows] = {};
      for (int lane = run->begin; lane < run->end; ++lane) {
        const T *row = states + far[lane] * channels, *end = row + channels;
        const T* ahead = states + next_[lane] * channels;
        const T* factors = reinterpret_cast<const T*>(blocks + first_row) + lane;
        for (; row < end; row += f, ahead += f, factors += d * kWidth) {
          __builtin_prefetch(ahead);
          const W state = lanes.load(row);
#pragma GCC unroll 8
          for (int s = 0; s < Rows; ++s) sums[s] += factors[s * kWidth] * state;
        }
      }
      T* out = run->piece->state + first_row * f + k;
#pragma GCC unroll 8
      for (int s = 0; s < Rows; ++s) sums[s] += lanes.load(out + s * f);
#pragma GCC unroll 8
      for (int s = 0; s < Rows; ++s) lanes.store(out + s * f, sums[s]);
    }
  }

  template <int Rows>
  __attribute__((noinline)) void apply_diagonal_rows(const V* diagonals, Index first_row) const {
    const Index f = view_->f, channels = view_->stride;
    const T* factors = reinterpret_cast<const T*>(diagonals + first_row);
    if (first_row == 0) prefetch(view_->far_states, channels);
    over_vectors<V>(f, [&](Index k, auto lanes) DNSD_LAMBDA {
      const T* states = view_->far_states + first_row * f + k;
      for (const Run* run = runs_; run < runs_ + run_count_; ++run) {
        T* out = run->piece->state + first_row * f + k;
        V sums[Rows] = {};
        for (int lane = run->begin; lane < run->end; ++lane) {
          const T* row = states + far[lane] * channels;
#pragma GCC unroll 8
          for (int s = 0; s < Rows; ++s)
            sums[s] += factors[s * kWidth + lane] * lanes.load(row + s * f);
        }
#pragma GCC unroll 8
        for (int s = 0; s < Rows; ++s) sums[s] += lanes.load(out + s * f);
#pragma GCC unroll 8
        for (int s = 0; s < Rows; ++s) lanes.store(out + s * f, sums[s]);
      }
    });
  }

  const WalkView<T>* view_;
  Index first_ = 0;
  Index next_[kWidth];  // the far nodes of the next batch, to prefetch
  Index type_rows_[kWidth];  // where each edge's row of the types' table starts
  Run runs_[kWidth];
  int run_count_ = 0;
};

}  // namespace dnsd::DNSD_ISA
