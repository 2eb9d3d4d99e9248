// The CPU's problems for a message of several stages and for the ops around it, in the manner of
// problem.h. dnsd/_backends/stages.py defines what each computes.
#pragma once

#include "problem.h"

namespace dnsd {

// These three are in the order of their names in dnsd/_backends/stages.py.
enum class Ends { both, receiver, sender };
enum class Function { none, network, threshold, wave };
enum class Activation { leaky_relu, elu, tanh };

// What a message has beyond an aggregate. All zeros stand for nothing more.
struct Stages {
  Index types;
  const std::int64_t* edge_type;  // [edges] or null
  const void* type_rows;          // [types, 2, table_width]

  Index hidden;
  const void *hidden_weight, *hidden_bias;  // [map.width, hidden] and [map.width]

  const std::int64_t* draw_seed;  // null unless the raw values are drawn; see EdgeDraws
  const std::int32_t* reverse;    // [edges]: the number of each edge's reverse, or -1

  bool skips_tanh;
  Ends ends;         // with one, its map is made of A's raw values
  const void* root;  // see EdgeJob::root

  Function function;
  Index layers, inner;  // of the network: d * f to inner, and so on, to d * f
  Activation activation;
  double slope;  // of leaky_relu
  bool activates_last;
  const void* network;    // each layer's weight [outputs, inputs], then its bias
  const void* threshold;  // [edges]

  const void* stalk_weight;  // [edges, d] or null

  // The gradients are zero at the start. Those of type_rows, hidden_weight, hidden_bias and network
  // lie end to end, and are that many `parameters`.
  Index parameters;
  void *grad_parameters, *grad_root, *grad_threshold, *grad_stalk_weight;
};

// A node's values of P, or of Q, for one map.
DNSD_BOTH Index table_width(const MapShape& map, const Stages& stages) {
  if (map.family == Family::given) return 0;
  if (stages.hidden) return stages.hidden;
  return stages.draw_seed ? 2 * map.width : map.width;
}

struct MessageProblem {
  AggregateProblem sum;  // its raw is [nodes, 4, table_width]
  Stages stages;
};

// out = scale * M X or scale * M^T X, for each node's own M = map(raw).
struct NodeMapsProblem {
  bool backward;
  Index nodes, f;
  MapShape map;
  bool skips_tanh, transposes;
  const void* x;      // [nodes, d, f]
  const void* raw;    // [nodes, width]
  const void* scale;  // [nodes] or null
  const void* grad_out;
  void* out;  // backward: the gradient of x
  void *grad_raw, *grad_scale;
};

// out = the softmax, over each receiver's edges, of LeakyReLU(receiver_i + sender_j + edge_e).
struct SoftmaxProblem {
  bool backward;
  Rows by_receiver, by_sender;
  Index heads;
  double slope;
  const void *receiver_score, *sender_score;  // [receivers, heads] and [senders, heads]
  const void* edge_score;                     // [edges, heads] or null
  const void* grad_out;
  void* out;  // [edges, heads]; backward: the gradient of edge_score, even if that is null
  void *grad_receiver, *grad_sender;
};

// out_e = sum_k weight_k |x_ik - x_jk|. Every node is a receiver.
struct DistanceProblem {
  bool backward;
  Rows by_receiver, by_sender;
  Index width;
  const void *x, *weight;  // [nodes, width] and [width]
  const void* grad_out;
  void* out;  // [edges]; backward: the gradient of x
  void* grad_weight;
};

// out = degree^(-1/2), in float64. Eigenvalues up to cut * the largest give 0, and those below
// floor count as floor. One of the two is 0.
struct BareRootProblem {
  bool backward;
  Index nodes, d;
  double cut, floor;
  const void* degree;  // [nodes, d, d], as are the others
  const void* grad_out;
  void* out;  // backward: the gradient of degree
};

// out = sum_k coefficients_k T_k, with T_0 = X and T_(k+1) = (a_k L + b_k) T_k - c_k T_(k-1), for
// L X = S (D S X - sign * sum_e w_e A^T B S_j X_j). Every node is a receiver.
struct PolynomialProblem {
  bool backward;
  Rows by_receiver, by_sender;
  MapShape map;
  Index f, steps;
  int sign;
  Index degree_size, root_size;  // each 1, d or d * d
  bool learns;                   // more than x takes a gradient
  const void *x, *raw;           // as in an AggregateProblem
  const void *degree, *root;     // D and S, which are symmetric
  const void* coefficients;      // [steps + 1]
  const void* recurrence;        // [steps, 3]: a, b and c
  const void* edge_weight;
  void* crosses;  // if it learns: [steps] states, from the forward pass for the backward pass
  const void* grad_out;
  void* out;  // backward: the gradient of x
  void *grad_raw, *grad_degree, *grad_root, *grad_coefficients, *grad_edge_weight;
  EdgeFeatures features;
};

constexpr int kStageProblemBytes = sizeof(MessageProblem) + sizeof(NodeMapsProblem) +
                                   sizeof(SoftmaxProblem) + sizeof(DistanceProblem) +
                                   sizeof(BareRootProblem) + sizeof(PolynomialProblem);

}  // namespace dnsd
