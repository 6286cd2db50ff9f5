#pragma once

#include "weft/backend/backend.h"
#include "weft/backend/xla/lower.h"

namespace weft::xla {

// Attention and its gradient, on packed rows of about these types, with up to `max_documents` in a
// row if that is positive.
Program attention_trial(const AttentionTypes& types, int64_t max_documents);

// Runs that on both back ends. Throws if the results differ by more than bfloat16 explains.
void check_attention(Backend& kernel, Backend& oracle, const AttentionTypes& types,
                     int64_t max_documents);

}  // namespace weft::xla
