// What a kernel is asked to do, as plain data. All arrays are contiguous and already checked.
// dnsd/_backends/problems.py mirrors these structures, for the CPU and for HIP.
#pragma once

#include <cstdint>

// Shared maths is device code under a GPU's compiler. DNSD_BOTH also serves its host.
#if defined(__HIP__) || defined(__CUDACC__)
#define DNSD_DEVICE __device__ __forceinline__
#define DNSD_INLINE __device__ __forceinline__
#define DNSD_BOTH __host__ __device__ __forceinline__
#else
#define DNSD_DEVICE
#define DNSD_INLINE inline __attribute__((always_inline))
#define DNSD_BOTH DNSD_INLINE
#endif

namespace dnsd {

// Sizes and offsets are 64-bit: nodes * channels passes 2^31 long before nodes does.
using Index = std::int64_t;

// The edges grouped by one of their ends (CSR).
struct Rows {
  Index count;
  const std::int32_t* start;  // [count + 1]
  const std::int32_t* other;  // [edges] the node at the other end
  const std::int32_t* edge;   // [edges] the position in the user's edge_index
};

// In the order of FAMILIES in dnsd/_backends/maps.py.
enum class Family {
  given,
  diagonal,
  full,
  attention,
  low_rank,
  cayley,
  attention_cayley,
  raw_cayley,
  householder,
  row_householder,
  raw_householder,
  identity,
  qr,
  matrix_exp,
};

struct MapShape {
  Family family;
  Index d;
  Index width;   // raw values per map
  double limit;  // the cayley family clamps its parameters to this
  bool gated;    // the last raw value is g, and w_e gains (sigmoid(g_a) sigmoid(g_b))^2
};

// An edge's raw values for A and B gain linear attr_e.
struct EdgeFeatures {
  Index size;          // 0 without features
  const void* attr;    // [edges, size]
  const void* linear;  // [2, width, size]
  void* grad_attr;     // null when not wanted
  void* grad_linear;   // zero at the start
};

// out_i = sum_e w_e A_e^T (own * A_e X_i + cross * B_e X_j), w_e = scale_i scale_j edge_weight_e.
// The receivers are the first by_receiver.count of the by_sender.count nodes.
struct AggregateProblem {
  bool backward;
  Rows by_receiver, by_sender;
  MapShape map;
  Index f;
  int own;                  // 0 or 1
  int cross;                // -1, 0 or 1
  const void* x;            // [nodes, d, f]
  const void* raw;          // [nodes, 4, width]: Pa, Pb, Qa, Qb; given maps: [edges, 2, width]
  const void* scale;        // [nodes] or null
  const void* edge_weight;  // [edges] or null
  const void* grad_out;     // [receivers, d, f]
  void* out;                // forward: [receivers, d, f]; backward: the gradient of x
  void* grad_raw;
  void* grad_edge_weight;  // null when not wanted
  bool accumulate;         // backward: add to `out` as it is
  EdgeFeatures features;
};

// out = (I + degree)^(-1/2), for each node.
struct InverseRootProblem {
  bool backward;
  Index nodes, d;
  const void* degree;  // [nodes, d, d], as are the others
  const void* grad_out;
  void* out;  // backward: the gradient of degree
};

enum class Norm { none, embedding, stalk };

// out = norm((1 + eps) X - keep * gate * act(W1 M W2)), for each node.
struct UpdateProblem {
  bool backward;
  Index nodes, d, f;
  bool odd;         // tanh, else ReLU
  bool as_printed;  // act(W1 M) W2
  Norm norm;
  const void* x;            // [nodes, d, f]
  const void* message;      // [nodes, d, f]
  const void* w1;           // [d, d]
  const void* w2;           // [f, f]
  const void* eps;          // [d]
  const void* gate_weight;  // [2f] or null
  const void* gate_bias;    // [1] or null
  const void* norm_weight;  // [d * f], [f] or null
  const void* norm_bias;
  const void* keep;      // [nodes, d] dropout factors, or null
  const void* grad_out;  // [nodes, d, f]
  void* out;             // forward: the new state; backward: the gradient of x
  void* grad_message;
  // [shares, parameters]: each share of the nodes sums its own row, in the order w1 ... norm_bias.
  // The CPU has one share.
  void* grad_parameters;
};

// The entries that are normalised together; 0 without a norm.
DNSD_BOTH Index norm_span(const UpdateProblem& p) {
  return p.norm == Norm::none ? 0 : p.norm == Norm::stalk ? p.f : p.d * p.f;
}

DNSD_BOTH Index parameter_count(const UpdateProblem& p) {
  return p.d * p.d + p.f * p.f + p.d + (p.gate_weight ? 2 * p.f + 1 : 0) + 2 * norm_span(p);
}

enum class Stage { mix, finish, finish_backward, mix_backward };

// One pass over the nodes of an NSD layer on a GPU. dnsd/_backends/nsd.py describes the arrays.
struct NsdNodesProblem {
  bool backward;
  Stage stage;
  Index nodes, d, f;  // d counts the fixed stalks too
  double dropout;
  const void *x, *degree, *root, *w1, *w2, *alpha, *eps;
  const std::int64_t* seed;
  const void *y, *cross, *grad_out;
  void *out, *grad_y, *grad_degree, *grad_root, *sums;
};

// A build from another version of dnsd most likely differs from Python's mirror in this.
constexpr int kProblemBytes = sizeof(AggregateProblem) + sizeof(InverseRootProblem) +
                              sizeof(UpdateProblem) + sizeof(NsdNodesProblem);

constexpr double kNormEpsilon = 1e-5;  // torch.nn.LayerNorm's default

}  // namespace dnsd
