#pragma once

#include "weft/models/hf/translation.h"

namespace weft {

// The fields of the experts of Qwen 3 and Qwen3-Next.
void translate_qwen_experts(Translation& t);

}  // namespace weft
