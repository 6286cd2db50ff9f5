#include "weft/decode/loaded_model.h"

#include <algorithm>

#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/io/paths.h"

namespace weft {

LoadedModel::LoadedModel(DecodeOptions chosen, Checkpoint weights, ModelText text, Runtime& runtime,
                         std::span<const Adapter> adapters)
    : ModelText(std::move(text)),
      options(std::move(chosen)),
      checkpoint(std::move(weights)),
      markers(ImageMarkers::from(options.images, tokenizer)),
      shared_runner(std::make_shared<Runner>(
          Runner::load(options.layout, options.runner, checkpoint, runtime, "model", adapters))) {
  log_detail("decoding on {}", runner.description());
}

LoadedModel::LoadedModel(const LoadedModel& sibling, int32_t number, Checkpoint weights,
                         ModelText text, ChatOptions chat)
    : ModelText(std::move(text)),
      options(sibling.options),
      checkpoint(std::move(weights)),
      markers(ImageMarkers::from(options.images, tokenizer)),
      adapter(number),
      shared_grammars(tokenizer.file_contents() == sibling.tokenizer.file_contents()
                          ? sibling.shared_grammars
                          : std::make_shared<GrammarCompiler>(tokenizer)),
      shared_runner(sibling.shared_runner) {
  options.chat = std::move(chat);
}

Strings LoadedModel::read_images() const {
  const std::string& paths = options.request.image_paths;
  if (paths.empty()) return {};
  Strings images;
  for (const std::string& path :
       is_data_url(paths) || is_file(paths) ? Strings{paths} : split(paths, ',')) {
    images.push_back(read_image(expand_home(std::string(trim(path)))));
    with_context([&] { decode_picture(images.back()); }, "{}",
                 is_data_url(path) ? excerpt(path) : path);
  }
  return images;
}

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

Request LoadedModel::default_request(DecodingCommand command) const {
  return {.sampling = default_sampling(options.request, generation, command),
          .stops = options.request.stops.value_or(generation.stop_strings),
          .stop_tokens = learnt_stop_tokens,
          .adapter = adapter};
}

int64_t LoadedModel::default_max_tokens(int64_t prompt_tokens, int64_t most) const {
  if (options.request.max_length.is_set) return most;
  return std::min(most, generation.most_new_tokens(prompt_tokens).value_or(most));
}

}  // namespace weft
