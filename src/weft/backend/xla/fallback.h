#pragma once

#include "weft/backend/xla/lower.h"

namespace weft::xla {

// For the log: why this attention takes its plain form where the device has a kernel, and what that
// costs. Empty if the kernel takes it, or if none was asked for.
std::string fallback_notice(const AttentionTypes& types, const AttentionMethod& method);

}  // namespace weft::xla
