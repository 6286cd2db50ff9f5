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
inline bool pulls_log_totals(const Tensors& operands) { return operands.size() > 10; }

}  // namespace weft::xla
