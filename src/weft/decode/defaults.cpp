#include "weft/decode/defaults.h"

#include <algorithm>

namespace weft {

Sampling default_sampling(const RequestOptions& options, const GenerationDefaults& generation,
                          DecodingCommand command) {
  constexpr int64_t kTransformersTopK = 50;
  Sampling sampling = options.sampling;
  sampling.repetition_penalty = generation.repetition_penalty.value_or(1);
  sampling.suppressed = generation.suppress_tokens;
  // `weft decode` has MaxText's default, on which autoregressive_decode_assert relies.
  if (options.has_strategy || command == DecodingCommand::kDecode) return sampling;

  const bool is_served = command == DecodingCommand::kServe;
  if (options.temperature && (is_served || generation.do_sample == true)) {
    sampling.temperature = *options.temperature;
  } else if (generation.do_sample.value_or(is_served)) {
    sampling.temperature = generation.temperature.value_or(1);
  }
  sampling.top_k = generation.top_k.value_or(generation.do_sample == true ? kTransformersTopK : 0);
  sampling.top_p = generation.top_p.value_or(1);
  sampling.min_p = generation.min_p.value_or(0);
  sampling.tempers_first = true;
  return sampling;
}

Request default_request(const LoadedModel& model, DecodingCommand command) {
  const RequestOptions& options = model.options.request;
  return {.sampling = default_sampling(options, model.generation, command),
          .stops = options.stops.value_or(model.generation.stop_strings),
          .stop_tokens = model.learnt_stop_tokens};
}

int64_t default_max_tokens(const LoadedModel& model, int64_t prompt_tokens, int64_t most) {
  if (model.options.request.max_length.is_set) return most;
  return std::min(most, model.generation.most_new_tokens(prompt_tokens).value_or(most));
}

}  // namespace weft
