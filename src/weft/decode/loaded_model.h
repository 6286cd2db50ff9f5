#pragma once

#include "weft/chat/template_choice.h"
#include "weft/checkpoint/opened.h"
#include "weft/decode/request.h"
#include "weft/decode/runner.h"
#include "weft/tokenizer/generation.h"

namespace weft {

// The weights at load_parameters_path, with any adapter added in. Throws if that is not set.
Checkpoint checkpoint_to_decode(const Config& config, const OpenCheckpoints& opened = {});

// The configured model and its tokenizer, ready to decode.
struct LoadedModel {
  // One that only scores text needs nothing of generation_config.json.
  LoadedModel(const Config& job, Backend& backend, int64_t seats, Processes& processes,
              bool generates = true, const OpenCheckpoints& opened = {});

  // With BOS, if the model's prompts have it.
  Tokens encode_prompt(std::string_view text) const {
    return framing.apply(tokenizer.encode(text));
  }

  const Config& config;
  Checkpoint checkpoint;
  Tokenizer tokenizer;
  GenerationDefaults generation;
  Tokens learnt_stop_tokens;  // Those that end a turn, if it was tuned on conversations.
  Framing framing;
  std::optional<ImageMarkers> markers;
  Runner runner;
};

// The contents of the files at image_path. Throws unless each is an image.
Strings configured_images(const Config& config);

}  // namespace weft
