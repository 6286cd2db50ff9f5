#pragma once

#include "weft/graph/composites.h"
#include "weft/graph/ops.h"

namespace weft {

// Attention over no keys, in float32.
inline Attended attended_to_nothing(const Shape& context, const Shape& logsumexp) {
  return {zeros({DType::kFloat32, context}), broadcast_to(scalar(kSeesNothing), logsumexp)};
}

// Attention over the keys of both, which share none.
inline Attended merged_by_logsumexp(const Attended& a, const Attended& b) {
  const Tensor peak = maximum(a.logsumexp, b.logsumexp);
  const Tensor weight_of_a = exp(a.logsumexp - peak);
  const Tensor weight_of_b = exp(b.logsumexp - peak);
  const Tensor total = weight_of_a + weight_of_b;
  return {a.context * (weight_of_a / total) + b.context * (weight_of_b / total), peak + log(total)};
}

}  // namespace weft
