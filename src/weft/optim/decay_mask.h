#pragma once

#include <set>
#include <string>

#include "weft/config/config.h"
#include "weft/nn/parameters.h"

namespace weft {

// The buffers of the parameters that adamw_mask exempts from weight decay.
std::set<std::string> undecayed_parameters(const Config& config, const Parameters& parameters);

}  // namespace weft
