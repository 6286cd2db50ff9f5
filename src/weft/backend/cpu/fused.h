#pragma once

#include <optional>

#include "weft/backend/cpu/lower.h"

// Steps that read an operand's words, and so spare the operation that would make floats of them.
namespace weft::cpu {

std::optional<Step> fuse_packed_weights(const Node& node);
std::optional<Step> fuse_paged_attention(const Node& node);

}  // namespace weft::cpu
