#pragma once

#include <map>
#include <string>

#include "weft/base/function_ref.h"
#include "weft/job/checkpoints.h"

namespace weft {

// Values for keys that the user left open, as JSON by key.
using FittedKeys = std::map<std::string, std::string>;

// Fits the steps to the data, and for a small data set the batch too. `reload` gives the
// configuration with some keys fitted. Throws if the data would end inside the warm-up.
FittedKeys fit_run_to_data(const Config& config, const JobCheckpoints& found,
                           FunctionRef<Config(const FittedKeys&)> reload);

}  // namespace weft
