#pragma once

#include "weft/config/config.h"
#include "weft/train/step_options.h"

namespace weft {

// Throws unless the run's steps, and a step's tokens, can be counted in 32 bits, as programs do.
void require_countable(const Config& config);

// Where the target has no host memory, what would be offloaded is simply kept.
RematPolicy remat_policy_named(const std::string& name, const Config& config,
                               const Target& target = {});
std::vector<NamedRemat> remat_candidates(const Config& config, const Target& target);

StepOptions step_options(const Config& config, const Target& target = {});

}  // namespace weft
