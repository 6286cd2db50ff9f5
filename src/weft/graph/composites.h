#pragma once

#include <cstdint>

#include "weft/graph/activation.h"
#include "weft/graph/attention_pattern.h"
#include "weft/graph/tensor.h"

// Operations that a back end may run as one fused kernel. plain.cpp defines each in primitives.
namespace weft {

// x / sqrt(mean(x^2) + epsilon) * scale, over the one axis of `scale`.
Tensor rms_norm(const Tensor& x, const Tensor& scale, float epsilon, Where where = {});

// Each token's rotation angles, over the tokens' axes and `pairs`.
struct RotaryTable {
  Tensor cos;
  Tensor sin;
  Axis pairs;
  bool interleaved;  // Pair i is features (2i, 2i + 1), rather than (i, i + half).
};

// Rotates pairs of `features`, alike in every head.
Tensor rotary(const Tensor& x, Axis heads, Axis features, const RotaryTable& table,
              Where where = {});

Tensor activate(Gate gate, const Tensor& x);

// activate(gate, x) * up
Tensor gated_activation(Gate gate, const Tensor& x, const Tensor& up, Where where = {});

// The document that each token belongs to (0 for padding), and its position in that document.
struct SegmentsAndPositions {
  Tensor segments;
  Tensor positions;
};

struct AttentionAxes {
  Axis batch;
  Axis length;
  Axis heads;
  Axis kv_length;
  Axis kv_heads;
  Axis features;
};

// The logsumexp of a query that sees no key: finite, so that two of them can be merged.
inline constexpr float kSeesNothing = -1e30F;

// The remat name of attention's results.
inline constexpr const char* kAttentionContext = "context";

// Causal softmax attention with unscaled scores. A query sees the keys of its own document up to
// its own position; padding sees nothing and gives zeros. Consecutive query heads share a key head.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const SegmentsAndPositions& query_places, const SegmentsAndPositions& key_places,
                 const AttentionAxes& axes, Where where = {});

struct Attended {
  Tensor context;
  Tensor logsumexp;  // The logsumexp of each query's scores, in float32.
};

// The same, with a pattern. The value may have another number of features.
Attended attention(const Tensor& query, const Tensor& key, const Tensor& value,
                   const SegmentsAndPositions& query_places, const SegmentsAndPositions& key_places,
                   const AttentionAxes& axes, const AttentionPattern& pattern, Where where = {});

// AttentionPattern::earliest() of each position, for a local pattern.
Tensor earliest_visible(const AttentionPattern& pattern, const Tensor& positions);

// Whether each query sees each key.
Tensor sees(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys,
            const AttentionPattern& pattern);

struct CrossEntropyOptions {
  float z_loss = 0;       // The weight of the squared log-normalizer.
  int64_t min_tiles = 1;  // Logits exist for at most this share of the tokens at a time.
  float soft_cap = 0;     // Of the logits.
};

struct CrossEntropyLoss {
  Tensor loss;    // Includes z_loss.
  Tensor z_loss;  // For reporting only: it has no gradient.
};

// The sum over tokens of weight times the cross-entropy of dot(x, projection, embed).
CrossEntropyLoss cross_entropy(const Tensor& x, const Tensor& projection, Axis embed,
                               const Tensor& targets, const Tensor& weights,
                               const CrossEntropyOptions& options, Where where = {});

// The log-probability of each target, or 0 where `mask` is 0. Neither it nor its gradient holds the
// whole logits: the gradient is that of cross_entropy(), with the cotangents as weights.
Tensor token_log_probs(const Tensor& x, const Tensor& projection, Axis embed, const Tensor& targets,
                       const Tensor& mask, const CrossEntropyOptions& options, Where where = {});

Tensor sum_of_squares(const Tensor& x);

// g = gradient * gradient_scale;  mu += (1 - beta1) * (g - mu);  nu += (1 - beta2) * (g^2 - nu);
// parameter -= learning_rate * (mu * mu_scale / (sqrt(nu * nu_scale + epsilon_root) + epsilon)
//                               + weight_decay * parameter)
struct AdamScalars {
  Tensor gradient_scale;
  Tensor beta1;
  Tensor beta2;
  Tensor mu_scale;
  Tensor nu_scale;
  Tensor learning_rate;
};

struct AdamConstants {
  float epsilon;
  float epsilon_root;
  float weight_decay;
};

struct AdamState {
  Tensor parameter;
  Tensor mu;
  Tensor nu;
};

struct AdamResult {
  AdamState state;
  Tensor parameter_squares;  // Of the new parameter; free while it is in cache.
};

AdamResult adam_update(const AdamState& state, const Tensor& gradient, const AdamScalars& scalars,
                       const AdamConstants& constants, Where where = {});

}  // namespace weft
