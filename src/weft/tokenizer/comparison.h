#pragma once

#include "weft/tokenizer/tokenizer.h"

namespace weft {

// Describes the first id that stands for different tokens in the two. There is none for the same
// vocabulary in another format, with tokens appended, or with reserved tokens put to use.
std::optional<std::string> id_difference(const Tokenizer& first, const Tokenizer& second);

}  // namespace weft
