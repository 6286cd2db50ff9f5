#pragma once

#include <span>

#include "weft/base/function_ref.h"
#include "weft/data/prompts.h"
#include "weft/decode/loaded_model.h"

// Offline generation: many prompts, with continuous batching over the model's batch slots.
namespace weft {

struct GenerationOptions {
  // Each of these is by default what the keys and generation_config.json give `command`.
  std::optional<int64_t> max_new_tokens;
  std::optional<Sampling> sampling;  // Each prompt adds its index to the seed.
  std::optional<Strings> stops;
  DecodingCommand command = DecodingCommand::kDecode;
  // For exact match: an answer is cancelled as soon as it cannot equal its reference. The first
  // `kept_answers`, which people will read, go on until they are far longer than that.
  bool gives_up_on_mismatch = false;
  size_t kept_answers = 0;
  std::string format_rule;  // As impose_format() takes it.
};

struct Answer {
  // But for white space at either end.
  bool matches(const std::string& reference) const {
    return ending == Ending::kStop && trim(text) == trim(reference);
  }

  std::string text;
  std::string reasoning;  // Under a chat template.
  // kFailed is for a prompt that leaves no room for an answer, and `failure` then says so.
  Ending ending = Ending::kStop;
  std::string failure;
  int64_t prompt_tokens = 0;
  int64_t tokens = 0;
};

// Works on the calling thread, and visits the answers in the prompts' order as they become known.
void generate(LoadedModel& model, std::span<const Prompt> prompts, const GenerationOptions& options,
              FunctionRef<void(size_t index, Answer&&)> visit);
// Throws if any prompt is too long.
std::vector<Answer> generate(LoadedModel& model, std::span<const Prompt> prompts,
                             const GenerationOptions& options = {});

}  // namespace weft
