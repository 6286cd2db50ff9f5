#pragma once

#include <cstdint>
#include <span>

namespace weft {

// The token at `draw`, from 0 to 1, of the distribution softmax(logits / temperature).
// A temperature of 0 gives the likeliest token.
int32_t sample_token(std::span<const float> logits, double temperature, double draw);

}  // namespace weft
