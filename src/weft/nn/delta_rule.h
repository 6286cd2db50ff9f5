#pragma once

#include "weft/graph/tensor.h"
#include "weft/nn/axes.h"

namespace weft {

inline constexpr Axis kValueDim{"value_dim"};

// All are float32 with kBatch and kLength, and all but the positions have kHeads.
struct DeltaRuleInputs {
  Tensor query;  // With kHeadDim, as the key.
  Tensor key;
  Tensor value;  // With kValueDim.
  Tensor log_decay;
  Tensor strength;
  Tensor positions;  // A document's tokens are in order, and its first has 0.
};

struct DeltaRuleResult {
  Tensor output;  // Like the value.
  Tensor state;   // After the last token.
};

// Each head has a matrix, its state, which is zeros at the start of a document. At each token:
//   state *= exp(log_decay);  state += key * strength * (value - key . state);  output = query .
//   state
// This does a chunk of tokens at a time, in matrix products.
DeltaRuleResult gated_delta_rule(const DeltaRuleInputs& inputs, const Tensor& state, int64_t chunk);

}  // namespace weft
