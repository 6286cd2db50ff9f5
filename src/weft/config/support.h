#pragma once

#include "weft/config/config.h"

// What a job can honour of a configuration that resolves.
namespace weft {

enum class Job { kTrain, kDecode, kCompile, kData, kConvert, kEvaluate };

// Whether every model key has a value that Weft can build.
bool is_model_supported(const Config& config);

// Names each key that `job` would otherwise ignore, and says what to do instead.
Strings unsupported_keys(const Config& config, Job job);
// Throws an Error that lists those, if there are any.
void refuse_unsupported(const Config& config, Job job);

// Logs the warnings, the hints and differences that were set, and with log_config the other changed
// keys.
void log_config(const Config& config);

}  // namespace weft
