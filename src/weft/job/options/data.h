#pragma once

#include <map>

#include "weft/data/options.h"
#include "weft/job/options/data_files.h"

namespace weft {

// Throws if the keys that name the data conflict. It opens no file.
DataOptions data_options(const Config& config, Split split);
// Those that a run was trained with, by its saved keys as JSON. Today's fill in for the rest.
DataOptions saved_data_options(Config config, const std::map<std::string, std::string>& saved);

// Whether training data of so many sources lasts for any number of steps.
bool is_endless_data(const Config& config, size_t sources);

// The run's tokenizer. Data that needs none gets one only if tokenizer_path is set.
std::optional<Tokenizer> tokenizer_for_data(const Config& config);

}  // namespace weft
