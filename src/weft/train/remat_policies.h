#pragma once

#include <string>

#include "weft/config/config.h"
#include "weft/graph/remat.h"

namespace weft {

// The values of remat_policy to try, from the least recomputation to the most.
Strings remat_candidates(const Config& config);

RematPolicy remat_policy_named(const std::string& name, const Config& config);

}  // namespace weft
