#pragma once

#include <map>

#include "weft/decode/engine.h"

namespace weft {

// The page that Prometheus reads. `responses` are counts by status.
std::string metrics_page(const Engine& engine, const std::map<int, int64_t>& responses);

}  // namespace weft
