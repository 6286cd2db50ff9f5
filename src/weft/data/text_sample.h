#pragma once

#include "weft/config/config.h"

namespace weft {

// A random sample of the training documents, of about `bytes`, in which every source counts.
Strings sample_text(const Config& config, int64_t bytes);

}  // namespace weft
