#pragma once

#include "weft/data/options.h"

namespace weft {

// A random sample of the training documents, of about `bytes`, in which every source counts.
Strings sample_text(const DataOptions& options, int64_t bytes);

}  // namespace weft
