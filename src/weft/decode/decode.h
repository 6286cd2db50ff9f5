#pragma once

#include <string>

#include "weft/decode/chat.h"

namespace weft {

struct Decoded {
  std::string text;
  std::string reasoning;  // Under a chat template.
  std::vector<TokenScore> scores;
  bool is_cut_off = false;
};

// How long an output may be that nobody has set a limit for, with `room` left in its row.
int64_t usual_output_tokens(const LoadedModel& model, int64_t prompt_tokens, int64_t room);

// Holds the answer's content to the right side of a Lark rule, unless that is empty. A chat's
// request comes with its splitter.
void impose_format(const std::string& rule, Request& request, const LoadedModel& model,
                   const std::optional<ChatModel>& chat, std::optional<ReplySplitter>& splitter);

// The model's continuation of the configured prompt, up to EOS, a stop string or the length
// allowed.
Decoded decode(LoadedModel& model, std::optional<int64_t> max_new_tokens = std::nullopt,
               const std::string& format_rule = "");

}  // namespace weft
