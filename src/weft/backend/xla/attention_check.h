#pragma once

#include "weft/backend/backend.h"
#include "weft/backend/xla/lower.h"

namespace weft::xla {

// Runs attention and its gradient on both back ends, on packed rows of about these types, with up
// to `max_documents` in a row if that is positive. Throws if the results differ by more than
// bfloat16 explains.
void check_attention(Backend& kernel, Backend& oracle, const AttentionTypes& types,
                     int64_t max_documents);

}  // namespace weft::xla
