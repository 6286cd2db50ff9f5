#pragma once

#include "weft/config/config.h"

// What a job can honour of a configuration that resolves.
namespace weft {

enum class Job { kTrain, kDecode, kCompile, kData, kConvert, kEvaluate };

// Whether every model key has a value that Weft can build.
bool is_model_supported(const Config& config);

// Throws an Error that names each key that `job` would otherwise ignore.
void refuse_unsupported(const Config& config, Job job);

// Logs the warnings, the hints that were set, and with log_config the other changed keys.
void log_config(const Config& config);

}  // namespace weft
