#include "weft/decode/loaded_model.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/tokenizer/configured.h"

namespace weft {
namespace {

Tokenizer fitting_tokenizer(const Config& config) {
  Tokenizer tokenizer = configured_tokenizer(config);
  tokenizer.check_fits(config.integer("vocab_size"));
  return tokenizer;
}

}  // namespace

Checkpoint checkpoint_to_decode(const Config& config) {
  const std::string path =
      config.text("load_parameters_path") + config.text("load_full_state_path");
  if (path.empty())
    fail("load_parameters_path is not set; give a checkpoint, a run's folder or hf://org/name");
  return Checkpoint(path);
}

LoadedModel::LoadedModel(const Config& job, Backend& backend, int64_t seats, Processes& processes)
    : config(job),
      checkpoint(checkpoint_to_decode(job)),
      tokenizer(fitting_tokenizer(job)),
      framing(tokenizer.framing(starts_prompt_with_bos(checkpoint, job, tokenizer), false)),
      runner(job, checkpoint, backend, seats, processes) {
  warn_of_model_changes(checkpoint, job, tokenizer);
  log_info("decoding on {}", runner.description());
}

std::optional<ChatTemplate> configured_chat_template(const Config& config,
                                                     const Tokenizer& tokenizer) {
  constexpr int64_t kMaxFileBytes = 16 << 20;
  const std::string& path = config.text("chat_template_path");
  if (!config.text("chat_template").empty()) {
    if (!path.empty()) fail("set chat_template or {}, not both", config.cite("chat_template_path"));
    return ChatTemplate(config.text("chat_template"), "chat_template", tokenizer);
  }
  if (path.empty()) return ChatTemplate::of(tokenizer);
  if (!to_lower(path).ends_with(".json"))
    return ChatTemplate(read_file(path, kMaxFileBytes), path, tokenizer);
  const Json file = read_json(path, kMaxFileBytes);
  if (!file.is_object() || !file.value("chat_template", Json()).is_string())
    fail("{} has no text under \"chat_template\"; for a bare template, end its name in .jinja",
         path);
  return ChatTemplate(file["chat_template"].get<std::string>(), path, tokenizer);
}

Strings configured_stops(const Config& config) {
  return config.is_null("stop_strings") ? Strings() : config.strings("stop_strings");
}

}  // namespace weft
