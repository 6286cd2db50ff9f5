#pragma once

#include "weft/backend/lowering.h"

namespace weft::xla {

// The pieces of lower(). Each attention takes the operands of Attention or AttentionGrad, and gives
// the results of the same.
Tensors blocked_attention(const Tensors& operands, const AttentionPattern& pattern = {});
Tensors mosaic_attention(const Tensors& operands, const AttentionMethod& method,
                         const AttentionPattern& pattern = {});
bool suits_mosaic(const AttentionTypes& types, const AttentionMethod& method);

inline bool is_attention_gradient(const Tensors& operands) { return operands.size() > 7; }
inline bool pulls_logsumexps(const Tensors& operands) { return operands.size() > 10; }

// Cross-entropy's results, with the logits of only some tokens at a time.
Tensors tiled_cross_entropy(const op::CrossEntropy& op, const Tensors& operands);

// For the log: why this attention takes its plain form where the device has a kernel, and what that
// costs. Empty if the kernel takes it, or if none was asked for.
std::string fallback_notice(const AttentionTypes& types, const AttentionMethod& method);

}  // namespace weft::xla
