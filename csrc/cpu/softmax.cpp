// The softmax over each receiver's edges. Compiled once per instruction set.
#include "elementary.h"
#include "walk.h"

namespace dnsd::DNSD_ISA {
namespace {

// Calls body(first row, end) for stretches of whole rows with about as much work in each.
template <class Body>
void over_rows(const Rows& rows, Threads threads, Body body) {
  const Index blocks = parts_of(rows.count + rows.start[rows.count], kWalkBlock);
  run_workers(threads, blocks, [&](BlockQueue& queue) {
    for (Index block; queue.take(block);)
      body(first_row_from(rows, block * kWalkBlock),
           first_row_from(rows, (block + 1) * kWalkBlock));
  });
}

template <class T>
class Softmax {
  using V = Vector<T>;

 public:
  explicit Softmax(const SoftmaxProblem& p)
      : p_(p),
        rows_(p.by_receiver),
        slope_(T(p.slope)),
        out_(static_cast<T*>(p.out)),
        powers_(take_as_is<T>(scratch_, rows_.start[rows_.count])) {}

  void run(Threads threads) const {
    over_rows(rows_, threads, [&](Index first, Index end) {
      for (Index head = 0; head < p_.heads; ++head) {
        exponentiate(first, end, head);
        for (Index row = first; row < end; ++row)
          p_.backward ? backward(row, head) : put(row, head);
      }
    });
    if (!p_.backward) return;
    over_rows(p_.by_sender, threads, [&](Index first, Index end) {
      for (Index row = first; row < end; ++row)
        for (Index head = 0; head < p_.heads; ++head) sum_for_sender(row, head);
    });
  }

 private:
  DNSD_INLINE Index place(Index row, Index head) const { return row * p_.heads + head; }

  // Before the activation.
  DNSD_INLINE T score(Index row, Index e, Index head) const {
    const T of_ends = static_cast<const T*>(p_.receiver_score)[place(row, head)] +
                      static_cast<const T*>(p_.sender_score)[place(rows_.other[e], head)];
    if (!p_.edge_score) return of_ends;
    return of_ends + static_cast<const T*>(p_.edge_score)[place(rows_.edge[e], head)];
  }

  // The signs of scores are random, so a branch on them would often be mispredicted.
  DNSD_INLINE T slope_at(T value) const {
    const T slopes[2] = {slope_, 1};
    return slopes[value > 0];
  }

  // powers_ = e^(activated score - the row's largest)
  void exponentiate(Index first, Index end, Index head) const {
    for (Index row = first; row < end; ++row) {
      T top = -__builtin_inf();
      for (Index e = rows_.start[row]; e < rows_.start[row + 1]; ++e) {
        const T value = score(row, e, head), activated = powers_[e] = value * slope_at(value);
        top = activated > top ? activated : top;
      }
      for (Index e = rows_.start[row]; e < rows_.start[row + 1]; ++e) powers_[e] -= top;
    }
    T* values = powers_ + rows_.start[first];
    over_vectors<V>(rows_.start[end] - rows_.start[first], [&](Index k, auto lanes) DNSD_LAMBDA {
      lanes.store(values + k, exp(lanes.load(values + k)));
    });
  }

  void put(Index row, Index head) const {
    const Index begin = rows_.start[row], end = rows_.start[row + 1];
    double total = 0;
    for (Index e = begin; e < end; ++e) total += powers_[e];
    const T divisor = T(total);
    for (Index e = begin; e < end; ++e) out_[place(rows_.edge[e], head)] = powers_[e] / divisor;
  }

  void backward(Index row, Index head) const {
    const Index begin = rows_.start[row], end = rows_.start[row + 1];
    const T* grad = static_cast<const T*>(p_.grad_out);
    double total = 0, along = 0, of_receiver = 0;
    for (Index e = begin; e < end; ++e)
      total += powers_[e], along += powers_[e] * grad[place(rows_.edge[e], head)];
    const T mean = T(along / total), inverse = T(1 / total);
    for (Index e = begin; e < end; ++e) {
      const Index at = place(rows_.edge[e], head);
      out_[at] = powers_[e] * inverse * (grad[at] - mean) * slope_at(score(row, e, head));
      of_receiver += out_[at];
    }
    static_cast<T*>(p_.grad_receiver)[place(row, head)] = T(of_receiver);
  }

  void sum_for_sender(Index row, Index head) const {
    const Rows& rows = p_.by_sender;
    double total = 0;
    for (Index e = rows.start[row]; e < rows.start[row + 1]; ++e)
      total += out_[place(rows.edge[e], head)];
    static_cast<T*>(p_.grad_sender)[place(row, head)] = T(total);
  }

  const SoftmaxProblem& p_;
  const Rows rows_;
  const T slope_;
  T* const out_;
  Scratch scratch_;
  T* const powers_;  // [edges] of one head, by receiver
};

}  // namespace

void run(const SoftmaxProblem& problem, bool is_double, Threads threads) {
  if (is_double) Softmax<double>(problem).run(threads);
  else Softmax<float>(problem).run(threads);
}

}  // namespace dnsd::DNSD_ISA
