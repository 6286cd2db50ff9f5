#pragma once

#include "weft/backend/xla/cudnn/operands.h"

namespace weft::xla {

// One call of cuDNN's fused attention. It reads no segments or positions: a sequence's first query
// lines up with its first key. What it leaves past a sequence's length may be anything, even NaN.
struct CudnnCall {
  // The logsumexp, whether operand or result, is [sequences, heads, length].
  Tensors operator()(const AttentionOperands& in) const;

  bool is_causal = false;
  int64_t window = 0;
  // By sequence. Without them, each row is a whole sequence.
  Tensor query_lengths;
  Tensor key_lengths;
  // If set, each row stands for two or more sequences, none longer than a row. They may start at
  // any token of the batch: this is each one's first, rising, and then the batch's end.
  Tensor starts;

  // cuDNN takes a cap only where it masks nothing by itself, so the mask must then be a bias.
  float soft_cap = 0;
  Tensor bias;  // [batch, heads or 1, length, key length]

  double usual_pairs = 0;  // Of a query and a key, in the blocks that it visits. For estimates.
};

// The features of a key in a call. Narrower ones get zeros, and so do values, except that those of
// DeepSeek's MLA stay as they are in a call without `starts`.
int64_t cudnn_features(int64_t of_keys, int64_t of_values);
inline bool has_mla_widths(int64_t of_keys, int64_t of_values) {
  return of_keys == 192 && of_values == 128;
}

}  // namespace weft::xla
