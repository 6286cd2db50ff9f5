#pragma once

#include <string>

#include "weft/config/load.h"

// A model as people name one: a run, a folder, a file of weights, a URL, or the Hub's owner/name.
namespace weft {

// What load_parameters_path takes for it. A local path wins over a Hub name, and the Hub is not
// asked for a name whose owner is a folder here. If it is neither, the Error gives both readings.
std::string locate_model(const std::string& model);

// Adds the keys that load it, and gives its path. Throws if an argument names other weights.
std::string use_model(const std::string& model, ConfigSources& sources);

// Whether an argument that is not key=value is a file of keys, rather than a model or data.
bool is_config_argument(const std::string& argument);

}  // namespace weft
