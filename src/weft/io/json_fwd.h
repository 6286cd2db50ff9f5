#pragma once

#include <nlohmann/json_fwd.hpp>

namespace weft {

using Json = nlohmann::json;

}  // namespace weft
