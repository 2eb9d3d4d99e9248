// The problems that only the CPU's kernels take, in the manner of problem.h.
#pragma once

#include "stage_problems.h"

namespace dnsd {

// A = map(source [x_i ; x_j]) and B = map(target [x_i ; x_j]); then an aggregate and an update.
struct DnsdProblem {
  bool backward;
  Rows by_receiver, by_sender;
  MapShape map;
  Index f;
  int own, cross;
  bool odd, as_printed;
  Norm norm;
  const void* x;
  const void *source_weight, *target_weight;  // [width, 2 * d * f]
  const void *source_bias, *target_bias;      // [width]
  const void *w1, *w2, *eps, *gate_weight, *gate_bias, *norm_weight, *norm_bias;
  const void *edge_weight, *keep, *scale;
  void* message;  // [receivers * d * f], from the forward pass for the backward pass
  void* out;      // forward: the new state; backward: the gradient of x
  const void* grad_out;
  void* grad_parameters;  // those of source_weight ... norm_bias, end to end
  void* grad_edge_weight;
  EdgeFeatures features;
  Stages stages;  // none but the types
};

// out = (1 + tanh eps) X - alpha ELU(L W1 dropout(X) W2), for the normalised sheaf Laplacian L with
// A = map(generator [u_i ; u_j]) and B = map(generator [u_j ; u_i]). Every node is a receiver.
// With given maps there is no generator, and `context` is 0.
struct NsdProblem {
  bool backward;
  Rows by_receiver, by_sender;
  MapShape map;
  Index f, context;
  bool orthogonal;      // take A^T A as I
  bool clamps;          // the entries of each edge's normalised block, to [-1, 1]
  bool add_lp, add_hp;  // one more stalk each, in which A^T B is -1 and 1
  bool adjacency;       // in place of L Z, the sum of S_i A^T B S_j Z_j
  bool detaches_roots;  // no gradient passes through S
  Index alphas;         // 1, or one for each stalk
  double dropout;
  const void* x;                // [nodes, stalks, f]
  const void* u;                // [nodes, context]
  const void* weight;           // [table_width, 2 * context]
  const void* bias;             // [table_width] or null
  const void *w1, *w2, *alpha;  // [stalks, stalks], [f, f] and [alphas]
  const void* eps;              // [stalks] or null
  const void* edge_weight;      // [edges] or null
  const std::int64_t* seed;     // null without dropout
  void *cross, *degree;         // from the forward pass for the backward pass; the first like x
  void* out;                    // forward: the new state; backward: the gradient of x
  const void* grad_out;
  void* grad_u;
  void* grad_parameters;  // those of weight ... eps, end to end
  void* grad_edge_weight;
  EdgeFeatures features;
  Stages stages;      // of the learned stalks
  const void* given;  // see EdgeJob::given
  void* grad_given;
};

// out = dropout(x). The same seed gives the same mask, so this is also its own backward pass.
struct DropoutProblem {
  Index size;
  double chance;
  std::int64_t seed;
  const void* x;
  void* out;
};

constexpr int kCpuProblemBytes = kProblemBytes + kStageProblemBytes + sizeof(DnsdProblem) +
                                 sizeof(NsdProblem) + sizeof(DropoutProblem);

}  // namespace dnsd
