#pragma once

#include "weft/decode/request.h"
#include "weft/decode/runner.h"
#include "weft/grammar/grammar.h"
#include "weft/tokenizer/generation.h"

namespace weft {

enum class DecodingCommand { kDecode, kChat, kServe };

// The commands differ in whether they sample when decode_sampling_strategy is not set.
Sampling default_sampling(const RequestOptions& options, const GenerationDefaults& generation,
                          DecodingCommand command);

// How a model reads and writes text.
struct ModelText {
  // With BOS, if the model's prompts have it.
  Tokens encode_prompt(std::string_view text) const {
    return framing.apply(tokenizer.encode(text));
  }

  Tokenizer tokenizer;
  GenerationDefaults generation;
  Tokens learnt_stop_tokens;  // Those that end a turn, if it was tuned on conversations.
  Framing framing;
};

// A checkpoint's model and its tokenizer, ready to decode.
struct LoadedModel : ModelText {
  LoadedModel(DecodeOptions chosen, Checkpoint weights, ModelText text, Runtime& runtime,
              std::span<const Adapter> adapters = {});
  // The model that one of those adapters makes, counted from 1. It shares the runner of
  // `sibling`, and its index of the vocabulary too if they have one tokenizer.
  LoadedModel(const LoadedModel& sibling, int32_t number, Checkpoint weights, ModelText text,
              ChatOptions chat);

  // The contents of the files at image_path. Throws unless each is an image.
  Strings read_images() const;
  // With the sampling and the stops of the keys, or else of the model's generation_config.json.
  Request default_request(DecodingCommand command) const;
  // At most `most`. The model's own limit holds unless max_target_length is set.
  int64_t default_max_tokens(int64_t prompt_tokens, int64_t most) const;

  DecodeOptions options;
  Checkpoint checkpoint;
  std::optional<ImageMarkers> markers;
  int32_t adapter = 0;  // As a Request has it.
  // The models of one runner share these.
  std::shared_ptr<GrammarCompiler> shared_grammars = std::make_shared<GrammarCompiler>(tokenizer);
  std::shared_ptr<Runner> shared_runner;
  const GrammarCompiler& grammars = *shared_grammars;
  Runner& runner = *shared_runner;
  std::unique_ptr<Runner> draft;  // The draft model's, if there is one.
};

}  // namespace weft
