#pragma once

#include <string_view>

#include "weft/backend/profile.h"

namespace weft::xla {

// The operations of the first device in a serialized XSpace, each with the time in which no other
// ran within it. Throws if it is malformed.
std::vector<TimedOperation> device_operations(std::string_view xspace);

}  // namespace weft::xla
