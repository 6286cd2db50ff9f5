#include "weft/job/draft_model.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/job/decoding.h"
#include "weft/job/job_config.h"
#include "weft/job/options/decoding.h"
#include "weft/job/options/tokenizer.h"
#include "weft/tokenizer/comparison.h"

namespace weft {
namespace {

Config draft_config(const JobSpec& spec) {
  const Config& config = spec.config;
  ConfigSources sources = {
      .arguments = {"load_parameters_path=" + config.text("speculative_model"),
                    "use_generation_config=false", "enable_checkpointing=false"},
      .is_without_devices = true};
  for (const std::string key :
       {"dtype", "weight_dtype", "quantization", "matmul_precision", "hf_access_token"}) {
    if (config.is_set(key) && !config.is_null(key))
      sources.arguments.push_back(key + '=' + config.text(key));
  }
  return load_job_config(sources, Job::kDecode, spec.checkpoints.opened);
}

// The sizes may differ by the ids that only pad a vocabulary.
void require_same_vocabulary(const Config& draft, const Config& target,
                             const Tokenizer& tokenizer) {
  constexpr const char* kRemedy = "choose a draft model with the same tokenizer";
  const int64_t size = draft.integer("vocab_size");
  const bool has_tokenizer = !draft.text("tokenizer_path").empty();
  if (has_tokenizer ? size < tokenizer.size() : size != target.integer("vocab_size"))
    fail("its vocabulary has {} tokens, and the model's {}; {}", size, target.integer("vocab_size"),
         kRemedy);
  if (!has_tokenizer) return;
  if (const auto difference = id_difference(load_tokenizer(tokenizer_options(draft)), tokenizer))
    fail("its tokenizer and the model's give different ids: {}; {}", *difference, kRemedy);
}

}  // namespace

DraftModel::DraftModel(const JobSpec& spec, const Tokenizer& tokenizer, const Target& target)
    : config_(draft_config(spec)),
      checkpoint_(checkpoint_to_decode(config_, spec.checkpoints.opened)),
      layout_(decoding_layout_options(config_, target)) {
  require_same_vocabulary(config_, spec.config, tokenizer);
  if (traits_of(layout_.model, config_.integer("max_target_length")).is_recurrent)
    fail("its recurrent state cannot be rolled back; choose a draft model with attention alone");
  layout_.sharding = spec.decoding.value().layout.sharding;
}

std::unique_ptr<Runner> DraftModel::load(const LoadedModel& model, Runtime& runtime) const {
  RunnerOptions options = model.options.runner;
  options.max_length = model.runner.max_length();
  if (!model.options.request.max_length.is_set || layout_.model.learned_positions > 0)
    options.max_length = std::min(options.max_length, config_.integer("max_target_length"));
  options.may_shorten = false;
  options.draft_tokens = 1;  // After a draft that was all accepted, it has two tokens to read.
  options.memory_share = RunnerOptions().memory_share;
  options.window_pages.reset();
  options.number = 1;
  auto runner =
      std::make_unique<Runner>(Runner::load(layout_, options, checkpoint_, runtime, "draft"));
  log_info("drafting up to position {} on {}", runner->max_length(), runner->description());
  return runner;
}

}  // namespace weft
