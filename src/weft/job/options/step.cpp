#include "weft/job/options/step.h"

#include <limits>

#include "weft/config/fine_tuning.h"
#include "weft/config/named_meshes.h"
#include "weft/config/setting.h"
#include "weft/job/options/backend.h"
#include "weft/job/options/model.h"
#include "weft/job/options/optimizer.h"
#include "weft/job/options/row_work.h"
#include "weft/job/options/sharding.h"
#include "weft/train/objectives/dpo.h"
#include "weft/train/objectives/kto.h"
#include "weft/train/objectives/language_model.h"
#include "weft/train/objectives/orpo.h"

namespace weft {
namespace {

std::shared_ptr<const Objective> objective_of(const Config& config) {
  const double beta = config.real("dpo.dpo_beta");
  const double smoothing = config.real("dpo.dpo_label_smoothing");
  if (uses_algorithm(config, "dpo")) return std::make_shared<DpoObjective>(beta, smoothing);
  if (uses_algorithm(config, "orpo"))
    return std::make_shared<OrpoObjective>(config.real("dpo.orpo_lambda"), smoothing);
  if (!uses_algorithm(config, "kto"))
    return std::make_shared<LanguageModelObjective>(config.real("z_loss_multiplier"));
  if (config.integer("micro_batch_size_to_train_on") < 2) {
    fail(
        "{}: KTO estimates its KL term from the other rows of a batch, and gradient accumulation "
        "adds none; set it to 4 or more",
        config.cite("per_device_batch_size"));
  }
  return std::make_shared<KtoObjective>(beta, config.real("dpo.kto_desirable_weight"),
                                        config.real("dpo.kto_undesirable_weight"));
}

}  // namespace

void require_countable(const Config& config) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  if (config.integer("steps") > kLargest)
    fail("{}: a run has at most {} steps; lower it", config.cite("steps"), kLargest);
  if (config.real("global_batch_size_to_train_on") * static_cast<double>(row_length(config)) >
      kLargest) {
    fail("{}, {}: a step has at most {} tokens, and these would not fit in memory; lower one",
         config.cite("per_device_batch_size"), config.cite("max_target_length"), kLargest);
  }
}

StepOptions step_options(const Config& config, const Target& target) {
  // Every back end can keep a run's state in bfloat16, even one that computes in float32.
  const Target storing = {.has_bfloat16 = true};
  StepOptions options = {
      .model = tuned_model_options(config, target),
      .sharding = sharding_options(config),
      .evaluation_sharding = sharding_options(with_evaluation_rules(config)),
      .optimizer = optimizer_options(config, target),
      .objective = objective_of(config),
      .auxiliary_losses = {config.real("load_balance_loss_weight"),
                           config.real("routed_bias_update_rate"),
                           config.real("mtp_loss_scaling_factor"),
                           config.integer("mtp_eval_target_module")},
      .compile = training_compile_options(config),
      .rows = config.integer("micro_batch_size_to_train_on"),
      .accumulation_steps = config.integer("gradient_accumulation_steps"),
      .row_length = row_length(config),
      .document_length = config.integer("max_target_length"),
      .row_work = row_work(config),
      .seed = config.integer("init_weights_seed"),
      .dropout_rate = config.flag("enable_dropout") ? config.real("dropout_rate") : 0,
      .adapter_dropout_rate = adapter_dropout_rate(config),
      .vocab_tiles = config.integer("num_vocab_tiling"),
      .gradient_dtype = dtype_of(config, "grad_dtype", storing),
      .remat = remat_candidates(config, target),
      .scans_layers = setting<bool>(config, "scan_layers"),
      .is_precompiled = !config.text("compiled_trainstep_file").empty()};
  options.model.precision.weights = dtype_of(config, "weight_dtype", storing);
  // A preset's value only says what MaxText needs for that model.
  options.scans_layers.is_set &= config.origin("scan_layers").layer != Layer::kPreset;
  if (config.integer("eval_interval") > 0)
    options.evaluation_rows = config.integer("micro_batch_size_to_eval_on");
  if (const std::string format = setting<std::string>(config, "lora.lora_weight_qtype").value;
      config.flag("lora.enable_lora") && !format.empty())
    options.frozen_format = format == "int8" ? NumberFormat::kInt8 : NumberFormat::kInt4;
  if (options.auxiliary_losses.evaluated_depth > options.model.prediction_layers)
    fail("{}: there are only {}", config.cite("mtp_eval_target_module"),
         config.cite("mtp_num_layers"));
  check_length(config);
  return options;
}

}  // namespace weft
