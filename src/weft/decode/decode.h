#pragma once

#include <string>

#include "weft/decode/loaded_model.h"

namespace weft {

struct Decoded {
  std::string text;
  std::string reasoning;  // Under a chat template.
  std::vector<TokenScore> scores;
};

// The model's continuation of the configured prompt, up to EOS, a stop string or the length
// allowed.
Decoded decode(LoadedModel& model);

}  // namespace weft
