#pragma once

#include "weft/chat/configured.h"
#include "weft/decode/request.h"
#include "weft/decode/runner.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// The weights at load_parameters_path, with any adapter added in. Throws if that is not set.
Checkpoint checkpoint_to_decode(const Config& config);

// The configured model and its tokenizer, ready to decode.
struct LoadedModel {
  LoadedModel(const Config& job, Backend& backend, int64_t seats, Processes& processes);

  // With BOS, if the model's prompts have it.
  Tokens encode_prompt(std::string_view text) const {
    return framing.apply(tokenizer.encode(text));
  }

  // Gives the request the tokens of what a template has rendered, and the tiles of these files.
  void set_chat_prompt(Request& request, const ChatTemplate& chat_template, std::string rendered,
                       const Strings& images) const;

  const Config& config;
  Checkpoint checkpoint;
  Tokenizer tokenizer;
  Framing framing;
  std::optional<ImageMarkers> markers;
  Runner runner;
};

// The contents of the files at image_path. Throws unless each is an image.
Strings configured_images(const Config& config);

Strings configured_stops(const Config& config);

}  // namespace weft
