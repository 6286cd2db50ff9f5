#pragma once

#include "weft/nn/layers.h"
#include "weft/nn/sequence.h"

namespace weft {

// Mixture of block attention: a query sees its own block of its document, and the earlier blocks
// whose mean keys it scores highest.
struct MobaOptions {
  int64_t block = 0;  // 0 turns it off.
  int64_t picks = 0;  // With its own.

  bool operator==(const MobaOptions&) const = default;
};

// How queries and keys are normalized.
enum class QkNorm {
  kNone,
  kPerHead,
  kAcrossHeads,
  kAfterRotation,  // Per head, with no scale, and only in layers that rotate.
};

struct AttentionOptions {
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  AttentionPattern pattern;
  // Of the scores. Without one, 1 / sqrt(head_dim) is in the first query weights instead.
  std::optional<double> scale;
  bool fuses_projections = false;  // The query, key and value have one kernel.
  bool has_bias = false;
  bool has_output_bias = false;
  QkNorm qk_norm = QkNorm::kNone;
  NormOptions norm = {};
  bool rotates = true;
  bool tunes_temperature = false;  // Where it does not rotate, scores grow slowly with position.
  bool has_sinks = false;     // Each head has a learned score that takes a share of the softmax.
  bool gates_output = false;  // The query's kernel also gives a gate for each feature.
  MobaOptions moba;
  bool is_bidirectional = false;  // Without a window or chunks, a query sees its whole document.

  bool operator==(const AttentionOptions&) const = default;
};

Tensor self_attention(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const AttentionOptions& options);

}  // namespace weft
