#pragma once

#include "weft/chat/chat_template.h"
#include "weft/decode/runner.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// The checkpoint at load_parameters_path. Throws if that is not set.
Checkpoint checkpoint_to_decode(const Config& config);

// The configured model and its tokenizer, ready to decode.
struct LoadedModel {
  LoadedModel(const Config& job, Backend& backend, int64_t seats, Processes& processes);

  // With BOS, if the model's prompts have it.
  Tokens encode_prompt(std::string_view text) const {
    return framing.apply(tokenizer.encode(text));
  }

  const Config& config;
  Checkpoint checkpoint;
  Tokenizer tokenizer;
  Framing framing;
  Runner runner;
};

// From chat_template, chat_template_path or else the tokenizer, if that has one.
std::optional<ChatTemplate> configured_chat_template(const Config& config,
                                                     const Tokenizer& tokenizer);
inline constexpr const char* kNoChatTemplate =
    "this model's tokenizer has no chat template; give one with chat_template_path";

Strings configured_stops(const Config& config);

}  // namespace weft
