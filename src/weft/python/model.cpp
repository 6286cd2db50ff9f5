#include "weft/python/model.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/decode/generate.h"
#include "weft/job/decoding.h"
#include "weft/job/model_argument.h"

namespace weft::python {
namespace {

JobSpec decoding_job(const std::string& path, ConfigSources& sources) {
  use_model(path, sources);
  return resolve_job(sources, Job::kDecode);
}

Prompt prompt_of(const OrderedJson& given, size_t index, bool uses_chat_template) {
  Prompt prompt = {.where = fmt::format("prompt {}", index + 1)};
  if (given.is_string() && !uses_chat_template) {
    prompt.text = given;
    return prompt;
  }
  const OrderedJson messages =
      given.is_string() ? OrderedJson::array({{{"role", "user"}, {"content", given}}}) : given;
  prompt.conversation =
      with_context([&] { return Conversation::from({.messages = messages}); }, "{}", prompt.where);
  return prompt;
}

}  // namespace

Model::Model(const std::string& path, ConfigSources sources)
    : spec_(decoding_job(path, sources)), runtime_(open_runtime(spec_)) {
  save_quantized_weights(spec_);
  model_ = load_model(spec_, runtime_, offline_batch_slots(spec_.config));
}

Sampling Model::sampling_for(const OrderedJson& request, DecodingCommand command) const {
  Sampling sampling = model_->default_request(command).sampling;
  if (request.contains("top_k") || request.contains("top_p")) {
    if (sampling.temperature == 0) sampling.temperature = 1;
    sampling.tempers_first = true;
  }
  sampling.temperature = request.value("temperature", sampling.temperature);
  sampling.top_k = request.value("top_k", sampling.top_k);
  sampling.top_p = request.value("top_p", sampling.top_p);
  sampling.seed = request.value("seed", sampling.seed + answered_);
  return sampling;
}

Strings Model::answer(const OrderedJson& request) {
  const RequestOptions& keys = model_->options.request;
  const bool is_chat = request.at("is_chat");
  const Strings images = model_->read_images();
  std::vector<Prompt> prompts;
  for (const OrderedJson& given : request.at("prompts")) {
    prompts.push_back(
        prompt_of(given, prompts.size(), is_chat || keys.uses_chat_template || !images.empty()));
    prompts.back().images = images;
  }
  GenerationOptions options = {.command =
                                   is_chat ? DecodingCommand::kChat : DecodingCommand::kDecode};
  options.sampling = sampling_for(request, options.command);
  if (request.contains("max_tokens")) options.max_new_tokens = request["max_tokens"].get<int64_t>();
  if (request.contains("stop")) options.stops = request["stop"].get<Strings>();
  answered_ += prompts.size();

  Strings texts;
  int64_t cut_off = 0;
  for (Answer& answer : generate(*model_, prompts, options)) {
    cut_off += answer.ending == Ending::kLimit ? 1 : 0;
    texts.push_back(std::move(answer.text));
  }
  if (cut_off > 0 && !options.max_new_tokens)
    log_warning("{} answer(s) were cut off; give max_tokens, or raise {}", cut_off,
                keys.max_length.cited);
  return texts;
}

}  // namespace weft::python
