#pragma once

#include <string>

#include "weft/config/config.h"
#include "weft/graph/remat.h"
#include "weft/graph/target.h"

namespace weft {

// The values of remat_policy to try, from the least recomputation to the most.
Strings remat_candidates(const Config& config);

// Where the target has no host memory, what would be offloaded is simply kept.
RematPolicy remat_policy_named(const std::string& name, const Config& config,
                               const Target& target = {});

}  // namespace weft
