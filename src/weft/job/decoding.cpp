#include "weft/job/decoding.h"

#include <nlohmann/json.hpp>

#include "weft/base/log.h"
#include "weft/checkpoint/adapter.h"
#include "weft/config/fine_tuning.h"
#include "weft/job/adapter_settings.h"
#include "weft/job/convert.h"
#include "weft/job/draft_model.h"
#include "weft/job/options/decoding.h"
#include "weft/job/options/model.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/saved_keys.h"
#include "weft/job/tokenizer_export.h"

namespace weft {

Checkpoint checkpoint_to_decode(const Config& config, const OpenCheckpoints& opened) {
  return stack_to_decode(config, opened).models.back();
}

AdapterStack stack_to_decode(const Config& config, const OpenCheckpoints& opened) {
  const std::string path = weights_path(config);
  if (path.empty())
    fail("load_parameters_path is not set{}; name a run, a folder or a Hub model after the command",
         config.is_set("run_name")
             ? ", and there is no checkpoint in " + config.text("checkpoint_dir")
             : "");
  AdapterStack stack = open_stack(path, adapter_path(config), opened);
  stack.restore(adapter_path(config), model_options(config), opened);
  const Checkpoint& weights = stack.models.back();
  if (config.flag("checkpoint_is_quantized") && !weights.is_quantized())
    fail("{}, but {} was not quantized by Weft; load the original weights with quantization=int8",
         config.cite("checkpoint_is_quantized"), weights.path());
  return stack;
}

void save_quantized_weights(const JobSpec& spec) {
  Config config = spec.config;
  const std::string destination = config.text("save_quantized_params_path");
  if (destination.empty()) return;
  config.derive("load_parameters_path",
                checkpoint_to_decode(config, spec.checkpoints.opened).path());
  convert_checkpoint(config,
                     {.destination = destination, .weights = spec.decoding.value().layout.format});
  log_info("saved the quantized weights in {}", destination);
}

Runner scoring_runner(const Config& config, const Checkpoint& checkpoint, Runtime& runtime) {
  return Runner::load(decoding_layout_options(config, runtime.backend().target()),
                      runner_options(config), checkpoint, runtime);
}

int64_t offline_batch_slots(const Config& config) {
  const bool is_chosen = config.is_set("per_device_batch_size") || !config.is_null("max_num_seqs");
  return is_chosen ? served_batch_slots(config) : kOfflineBatchSlots;
}

ModelText model_text(const Config& config, const Checkpoint& checkpoint) {
  const TokenizerOptions source = tokenizer_options(config);
  ModelText text = {load_tokenizer(source)};
  text.tokenizer.check_fits(config.integer("vocab_size"));
  text.generation = generation_defaults(source, text.tokenizer);
  text.generation.require_supported();
  text.learnt_stop_tokens = tuned_stop_tokens(config, text.tokenizer);
  text.framing =
      text.tokenizer.framing(starts_prompt_with_bos(checkpoint, config, text.tokenizer), false);
  return text;
}

std::unique_ptr<LoadedModel> load_model(const JobSpec& spec, Runtime& runtime,
                                        int64_t batch_slots) {
  const Config& config = spec.config;
  refuse_adapter_folder(config);
  const Checkpoint checkpoint = checkpoint_to_decode(config, spec.checkpoints.opened);
  DecodeOptions options = spec.decoding.value();
  options.runner.batch_slots = batch_slots;
  return load_model(spec, runtime, std::move(options), checkpoint, model_text(config, checkpoint),
                    {});
}

std::unique_ptr<LoadedModel> load_model(const JobSpec& spec, Runtime& runtime,
                                        DecodeOptions options, const Checkpoint& checkpoint,
                                        ModelText text, std::span<const Adapter> adapters) {
  const std::string cited = spec.config.cite("speculative_model");
  std::optional<DraftModel> draft;
  if (options.scheduler.speculation.method == SpeculationOptions::Method::kDraftModel)
    with_context([&] { draft.emplace(spec, text.tokenizer, runtime.backend().target()); }, "{}",
                 cited);
  auto model = std::make_unique<LoadedModel>(std::move(options), checkpoint, std::move(text),
                                             runtime, adapters);
  if (draft) model->draft = with_context([&] { return draft->load(*model, runtime); }, "{}", cited);
  return model;
}

}  // namespace weft
