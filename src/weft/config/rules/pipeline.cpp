#include "weft/config/rules.h"

namespace weft {
namespace {

void derive_repeats(DraftConfig& config, int64_t stages) {
  // DeepSeek's dense first layers stay outside the pipeline.
  const int64_t eligible =
      config.integer("num_decoder_layers") -
      (config.text("decoder_block") == "deepseek" ? config.integer("first_num_dense_layers") : 0);
  if (config.integer("pipeline_parallel_layers") == -1)
    config.derive("pipeline_parallel_layers", eligible);
  const int64_t layers = config.integer("pipeline_parallel_layers");
  const int64_t per_stage = config.integer("num_layers_per_pipeline_stage");
  const Strings keys = {"pipeline_parallel_layers", "num_layers_per_pipeline_stage"};
  if (!config.require(
          layers > 0 && layers <= eligible, {"pipeline_parallel_layers"},
          fmt::format("it must be from 1 to the {} layers that can be pipelined", eligible)) ||
      !config.require(
          per_stage > 0 && layers % stages == 0 && layers / stages % per_stage == 0, keys,
          fmt::format("{} stages times the layers of each must divide the layers", stages))) {
    return;
  }
  const int64_t repeats = layers / stages / per_stage;
  if (config.integer("num_pipeline_repeats") == -1) config.derive("num_pipeline_repeats", repeats);
  config.require(config.integer("num_pipeline_repeats") == repeats,
                 {"num_pipeline_repeats", keys[0], keys[1]},
                 fmt::format("with {} stages these need {} repeats", stages, repeats));
}

void derive_microbatches(DraftConfig& config, int64_t stages) {
  const int64_t fewest = config.flag("pipeline_delay_activation_forwarding") ? 2 * stages : stages;
  if (config.integer("num_pipeline_microbatches") == -1)
    config.derive("num_pipeline_microbatches", fewest);
  const int64_t microbatches = config.integer("num_pipeline_microbatches");
  if (config.require(
          microbatches >= fewest && microbatches % stages == 0,
          {"num_pipeline_microbatches", "pipeline_delay_activation_forwarding"},
          fmt::format("the microbatches must be a multiple of the {} stages, and at least {}",
                      stages, fewest))) {
    config.require(config.integer("micro_batch_size_to_train_on") % microbatches == 0,
                   {"num_pipeline_microbatches", "micro_batch_size_to_train_on"},
                   "the microbatches must divide the batch");
  }
}

}  // namespace

void derive_pipeline(DraftConfig& config) {
  if (!config.flag("using_pipeline_parallelism")) return;
  config.require(!config.flag("model_fsdp_ag_once"), {"model_fsdp_ag_once"},
                 "with a pipeline, use pipeline_fsdp_ag_once instead");
  const int64_t stages = mesh_size(config, "stage");
  derive_repeats(config, stages);
  derive_microbatches(config, stages);
}

}  // namespace weft
