#pragma once

#include "weft/backend/backend.h"
#include "weft/backend/xla/lower.h"

namespace weft::xla {

// Types that are quick to try, and get the same form of the kernel. Their window, chunks and cap
// shrink until they matter.
AttentionTypes trial_types(const AttentionTypes& types, const AttentionMethod& method);

// What the back end on trial must be given, to treat those as `method` treats the real ones.
AttentionMethod trial_method(const AttentionTypes& types, const AttentionMethod& method);

// Attention and its gradient, on those. The tokens' segments and positions are its inputs.
Program attention_trial(const AttentionTypes& types, const AttentionMethod& method);

// Runs that on both back ends, with rows of few documents and of many. Throws if the results differ
// by more than bfloat16 explains.
void check_attention(Backend& kernel, Backend& oracle, const AttentionTypes& types,
                     const AttentionMethod& method);

}  // namespace weft::xla
