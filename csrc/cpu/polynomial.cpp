// A polynomial of a sheaf Laplacian. Compiled once per instruction set.
//
// Each step is a walk for C Y, where Y = S T, and a pass over the nodes that makes the next term.
// The backward pass runs the adjoint recurrence down from the last term:
//
//   G_k = coefficient_k G + (a_k L^T + b_k) G_(k+1) - c_(k+1) G_(k+2)
//
// It rebuilds the terms from the walks' sums, which is all that the forward pass keeps.
#include "node_blocks.h"
#include "sheaf.h"

namespace dnsd::DNSD_ISA {
namespace {

template <class T>
class Polynomial {
  using V = Vector<T>;
  using Worker = NodeWorker<V>;
  using Batch = NodeBatch<V>;

 public:
  Polynomial(const PolynomialProblem& p, Threads threads)
      : p_(p),
        threads_(threads),
        nodes_(p.by_sender.count),
        channels_(p.map.d * p.f),
        raws_(4 * p.map.width),
        steps_(p.steps),
        sign_(T(p.sign)),
        coefficients_(static_cast<const T*>(p.coefficients)),
        recurrence_(static_cast<const Step*>(p.recurrence)),
        edges_{p.by_receiver, p.by_sender, nullptr, p.edge_weight, p.grad_edge_weight, p.features},
        sheaf_(edges_, form_of(p), threads, scratch_),
        degrees_({p.map.d, p.f, p.degree_size, p.degree_size > p.map.d}, sheaf_.states),
        roots_({p.map.d, p.f, p.root_size, p.root_size > p.map.d}, sheaf_.states),
        stride_(sheaf_.states.size()),
        learns_(p.backward && p.learns),
        learns_once_(learns_ && sheaf_.takes_pairs()),
        sums_(sheaf_.rows(stride_)),
        sent_(sheaf_.rows((learns_ ? steps_ : 1) * stride_)),
        sent_back_(p.backward ? sheaf_.rows((learns_once_ ? steps_ : 1) * stride_) : nullptr),
        terms_(learns_ ? sheaf_.rows((steps_ - 1) * channels_) : nullptr),
        recent_(sheaf_.rows(2 * channels_)) {}

  void run() {
    if (p_.backward) backward();
    else forward();
  }

 private:
  struct Step {
    T a, b, c;
  };

  static SheafForm form_of(const PolynomialProblem& p) {
    SheafForm form{p.map, p.f, RawOrder::by_end(p.map.width), p.backward};
    form.only_crosses = true;
    return form;
  }

  // What a pass over the nodes works in.
  struct Tiles {
    Tiles(const Polynomial& owner, Worker& worker) : ahead(worker.ahead) {
      for (V** state : {&term, &earlier, &cross, &scaled, &inner, &work, &total})
        *state = worker.tile(owner.channels_);
      degree = worker.tile(owner.degrees_.size), grad_degree = worker.tile(owner.degrees_.size);
      root = worker.tile(owner.roots_.size), grad_root = worker.tile(owner.roots_.size);
      raw = worker.tile(owner.raws_);
    }

    Lookahead& ahead;
    V *term, *earlier;  // the latest two of a recurrence
    V* cross;           // the walk's sum for `term`
    V *scaled, *inner;  // a S term, and what S multiplies in a L term
    V *work, *total;
    V *degree, *root, *grad_degree, *grad_root, *raw;
  };

  template <class Body>
  void pass(Body body, T* totals = nullptr, Index parameters = 0) const {
    const auto work = [&](Worker& worker) {
      Tiles t(*this, worker);
      V* sums = parameters ? worker.lane_sums(0, parameters) : nullptr;
      worker.each([&](const Batch& nodes) {
        nodes.read(t.degree, p_.degree, degrees_.size);
        nodes.read(t.root, p_.root, roots_.size);
        body(nodes, t, sums);
      });
    };
    over_nodes<V>(threads_, nodes_, nodes_, work, totals, parameters);
  }

  // Array k of several, each with n numbers for every node.
  T* nth(void* arrays, Index k, Index n) const { return static_cast<T*>(arrays) + k * nodes_ * n; }

  void put_raw(const Batch& nodes, Tiles& t) const {
    if (raws_ == 0) return;
    nodes.read(t.raw, p_.raw, raws_);
    sheaf_.put_raw(nodes, t.raw);
  }

  // Makes the next term, S (t.inner + a D S t.term) + b t.term - c t.earlier.
  __attribute__((noinline)) void advance(Tiles& t, Step step) const {
    roots_.times(t.scaled, t.root, t.term, t.ahead);
    scale_all(t.scaled, channels_, step.a);
    degrees_.template times<true>(t.inner, t.degree, t.scaled, t.ahead);
    V *next = t.earlier, *term = t.term;
    for (Index k = 0, n = channels_; k < n; ++k) next[k] = step.b * term[k] - step.c * next[k];
    roots_.template times<true>(next, t.root, t.inner, t.ahead);
    t.earlier = term, t.term = next;
  }

  void next_term(Tiles& t, Index k) const {
    const T factor = -sign_ * recurrence_[k].a;
    V *inner = t.inner, *cross = t.cross;
    for (Index at = 0, n = channels_; at < n; ++at) inner[at] = factor * cross[at];
    advance(t, recurrence_[k]);
  }

  // rows = factor * S term, as a walk reads it.
  __attribute__((noinline)) void send(const Batch& nodes, Tiles& t, T* rows, T factor) const {
    roots_.times(t.work, t.root, t.term, t.ahead);
    if (factor != 1) scale_all(t.work, channels_, factor);
    if (sheaf_.states.is_natural()) roots_.write(nodes, rows, t.work);
    else sheaf_.states.write(nodes, rows, t.work);
  }

  void take_sums(const Batch& nodes, V* tile) const {
    if (sheaf_.states.is_natural()) roots_.read(nodes, tile, sums_);
    else sheaf_.states.read(nodes, tile, sums_);
  }

  void add_multiple(V* to, const V* from, T factor) const {
    for (Index k = 0, n = channels_; k < n; ++k) to[k] += factor * from[k];
  }

  // The term that is made in step `made` of either recurrence is kept for the next two steps.
  void keep(const Batch& nodes, const Tiles& t, Index made) const {
    roots_.stash(nodes, nth(recent_, made % 2, channels_), t.term);
  }

  void recall(const Batch& nodes, Tiles& t, Index made) const {
    roots_.unstash(nodes, t.term, nth(recent_, made % 2, channels_));
    if (made == 0) clear(t.earlier, channels_);
    else roots_.unstash(nodes, t.earlier, nth(recent_, (made + 1) % 2, channels_));
  }

  void forward() {
    pass([&](const Batch& nodes, Tiles& t, V*) {
      put_raw(nodes, t);
      roots_.read(nodes, t.term, p_.x);
      keep(nodes, t, 0);
      send(nodes, t, sent_, 1);
    });
    sheaf_.finish_tables();
    for (Index k = 0; k < steps_; ++k) {
      sheaf_.cross(sent_, sums_);
      pass([&](const Batch& nodes, Tiles& t, V*) { step_forward(nodes, t, k); });
    }
  }

  // The sum so far is stashed in the place of the result.
  void step_forward(const Batch& nodes, Tiles& t, Index k) const {
    recall(nodes, t, k);
    take_sums(nodes, t.cross);
    if (p_.learns) roots_.stash(nodes, nth(p_.crosses, k, channels_), t.cross);
    if (k > 0) roots_.unstash(nodes, t.total, p_.out);
    else clear(t.total, channels_), add_multiple(t.total, t.term, coefficients_[0]);
    next_term(t, k);
    add_multiple(t.total, t.term, coefficients_[k + 1]);
    if (k + 1 == steps_) return roots_.write(nodes, p_.out, t.total);
    roots_.stash(nodes, p_.out, t.total);
    keep(nodes, t, k + 1);
    send(nodes, t, sent_, 1);
  }

  // The output's gradient is stashed in the place of x's.
  void backward() {
    edges_.clear_gradient(sizeof(T));
    const auto begin = [&](const Batch& nodes, Tiles& t, V* grad_coefficients) {
      put_raw(nodes, t);
      roots_.read(nodes, t.total, p_.grad_out);
      roots_.stash(nodes, p_.out, t.total);
      if (learns_) rebuild_terms(nodes, t, grad_coefficients);
      clear(t.term, channels_), add_multiple(t.term, t.total, coefficients_[steps_]);
      keep(nodes, t, 0);
      send_back(nodes, t, steps_ - 1);
    };
    pass(begin, static_cast<T*>(p_.grad_coefficients), learns_ ? steps_ + 1 : 0);
    sheaf_.finish_tables();
    for (Index k = steps_ - 1; k >= 0; --k) {
      walk_back(k);
      pass([&](const Batch& nodes, Tiles& t, V*) { step_backward(nodes, t, k); });
    }
  }

  void rebuild_terms(const Batch& nodes, Tiles& t, V* grad_coefficients) const {
    roots_.read(nodes, t.term, p_.x);
    clear(t.earlier, channels_);
    for (Index k = 0;; ++k) {
      grad_coefficients[k] += dot(t.total, t.term, channels_);
      if (k == steps_) return;
      if (k > 0) roots_.stash(nodes, nth(terms_, k - 1, channels_), t.term);
      send(nodes, t, nth(sent_, k, stride_), 1);
      roots_.unstash(nodes, t.cross, nth(p_.crosses, k, channels_));
      next_term(t, k);
    }
  }

  // The gradient of step k's sum, from t.term = G_(k+1).
  void send_back(const Batch& nodes, Tiles& t, Index k) const {
    send(nodes, t, nth(sent_back_, learns_once_ ? k : 0, stride_), -sign_ * recurrence_[k].a);
  }

  // Maps that are slow to build get their gradient for all steps in the last walk.
  void walk_back(Index k) const {
    if (learns_once_ && k == 0) sheaf_.cross_backward_of_pairs(sent_, sent_back_, steps_, sums_);
    else if (learns_once_) sheaf_.cross_transposed(nth(sent_back_, k, stride_), sums_);
    else if (learns_) sheaf_.cross_backward(nth(sent_, k, stride_), sent_back_, sums_, false);
    else sheaf_.cross_transposed(sent_back_, sums_);
  }

  void step_backward(const Batch& nodes, Tiles& t, Index k) const {
    const Index made = steps_ - 1 - k;
    recall(nodes, t, made);
    take_sums(nodes, t.inner);
    advance(t, {recurrence_[k].a, recurrence_[k].b, made ? recurrence_[k + 1].c : 0});
    if (learns_) add_to_node_gradients(nodes, t, k);
    roots_.unstash(nodes, t.total, p_.out);
    add_multiple(t.term, t.total, coefficients_[k]);
    if (k > 0) return keep(nodes, t, made + 1), send_back(nodes, t, k - 1);

    roots_.write(nodes, p_.out, t.term);
    if (!learns_ || raws_ == 0) return;
    clear(t.raw, raws_);
    sheaf_.add_grad_raw(nodes, t.raw);
    nodes.write(p_.grad_raw, t.raw, raws_);
  }

  // After advance, which has left G_(k+1) in t.earlier, a S G_(k+1) in t.scaled, and the gradient
  // of Y = S T_k in t.inner. The sums so far are stashed in the place of the results.
  void add_to_node_gradients(const Batch& nodes, Tiles& t, Index k) const {
    if (k + 1 == steps_) {
      clear(t.grad_degree, degrees_.size), clear(t.grad_root, roots_.size);
    } else {
      nodes.unstash(t.grad_degree, p_.grad_degree, degrees_.size);
      nodes.unstash(t.grad_root, p_.grad_root, roots_.size);
    }
    V *term = t.total, *y = t.work, *bracket = t.cross;
    if (k > 0) roots_.unstash(nodes, term, nth(terms_, k - 1, channels_));
    else roots_.read(nodes, term, p_.x);
    roots_.times_backward(t.grad_root, t.inner, term, t.ahead);
    roots_.times(y, t.root, term, t.ahead);
    degrees_.times_backward(t.grad_degree, t.scaled, y, t.ahead);
    roots_.unstash(nodes, bracket, nth(p_.crosses, k, channels_));
    scale_all(bracket, channels_, -sign_);
    degrees_.template times<true>(bracket, t.degree, y, t.ahead);
    scale_all(bracket, channels_, recurrence_[k].a);
    roots_.times_backward(t.grad_root, t.earlier, bracket, t.ahead);

    const auto put = k > 0 ? &Batch::stash : &Batch::write;
    (nodes.*put)(p_.grad_degree, t.grad_degree, degrees_.size);
    (nodes.*put)(p_.grad_root, t.grad_root, roots_.size);
  }

  const PolynomialProblem& p_;
  const Threads threads_;
  const Index nodes_, channels_, raws_, steps_;
  const T sign_;
  const T* const coefficients_;
  const Step* const recurrence_;
  Scratch scratch_;
  const Edges edges_;
  Sheaf<V> sheaf_;
  const NodeBlocks<V> degrees_, roots_;  // either moves the states
  const Index stride_;  // of the walks' states
  const bool learns_, learns_once_;
  T *const sums_, *const sent_, *const sent_back_;  // what the walks write and read
  T *const terms_, *const recent_;                  // stashed; the terms from T_1 on
};

}  // namespace

void run(const PolynomialProblem& problem, bool is_double, Threads threads) {
  if (is_double) Polynomial<double>(problem, threads).run();
  else Polynomial<float>(problem, threads).run();
}

}  // namespace dnsd::DNSD_ISA
