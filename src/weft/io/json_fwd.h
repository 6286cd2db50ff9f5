#pragma once

#include <nlohmann/json_fwd.hpp>

namespace weft {

using Json = nlohmann::json;
// Its objects keep their keys' order, which shows where a chat template prints one.
using OrderedJson = nlohmann::ordered_json;

}  // namespace weft
