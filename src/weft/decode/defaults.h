#pragma once

#include "weft/decode/loaded_model.h"

// What a request gets from the keys, or else from the model's generation_config.json.
namespace weft {

enum class DecodingCommand { kDecode, kChat, kServe };

// The commands differ in whether they sample when decode_sampling_strategy is not set.
Sampling default_sampling(const RequestOptions& options, const GenerationDefaults& generation,
                          DecodingCommand command);

// With its sampling and its stops.
Request default_request(const LoadedModel& model, DecodingCommand command);

// At most `most`. The model's own limit holds unless max_target_length is set.
int64_t default_max_tokens(const LoadedModel& model, int64_t prompt_tokens, int64_t most);

}  // namespace weft
