#pragma once

#include <string_view>

#include "weft/io/json.h"

namespace weft {

// An argument such as [layers_2[89]/,wi_\d{1,2}], which YAML would take for nested lists and maps.
// Items may be quoted as in YAML. Text that is not within one pair of brackets is one expression.
Json parse_regex_list(std::string_view text);

}  // namespace weft
