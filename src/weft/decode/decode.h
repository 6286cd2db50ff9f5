#pragma once

#include <string>

#include "weft/decode/loaded_model.h"

namespace weft {

struct Decoded {
  std::string text;
  std::string reasoning;  // Under a chat template.
  std::vector<TokenScore> scores;
};

// How long an output may be that nobody has set a limit for, with `room` left in its row.
int64_t usual_output_tokens(const LoadedModel& model, int64_t prompt_tokens, int64_t room);

// The model's continuation of the configured prompt, up to EOS, a stop string or the length
// allowed.
Decoded decode(LoadedModel& model, std::optional<int64_t> max_new_tokens = std::nullopt);

}  // namespace weft
