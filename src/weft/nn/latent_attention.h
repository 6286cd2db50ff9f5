#pragma once

#include "weft/nn/sequence.h"

namespace weft {

// DeepSeek's multi-head latent attention: every head's key and value come from one narrow vector,
// and the heads share the key's rotated features. Decoding caches only those two.
struct LatentAttentionOptions {
  int64_t heads;
  int64_t query_rank;  // 0: the query is projected directly.
  int64_t latent_rank;
  int64_t plain_features;  // Of a query or key, before the rotated ones.
  int64_t rotated_features;
  int64_t value_features;
  double scale;  // Of the scores.
  float norm_epsilon;
  // Padding attends to itself, as in MaxText, rather than to nothing. Only a router can tell.
  bool keeps_padding_alive;

  bool operator==(const LatentAttentionOptions&) const = default;
};

Tensor latent_attention(const Scope& scope, const Tensor& x, const Sequence& sequence,
                        const LatentAttentionOptions& options);

}  // namespace weft
