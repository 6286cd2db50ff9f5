// SFT, DPO, LoRA and images: keys that have two names or imply others, and what cannot go together.
#include "weft/config/fine_tuning.h"

#include "weft/config/rules.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

void take_over(DraftConfig& config, const std::string& key, const std::string& other_name) {
  if (!config.origin(other_name).is_changed) return;
  config.require(!config.origin(key).is_changed || config.value(key) == config.value(other_name),
                 {key, other_name}, "these are two names for one value; set one");
  config.derive(key, config.value(other_name));
}

void warn_unless(Config& config, const std::string& flag, const Strings& keys) {
  for (const std::string& key : keys) {
    if (!config.flag(flag) && config.origin(key).is_changed && config.is_set(key))
      config.warn(fmt::format("{} has no effect without {}=true", config.cite(key), flag));
  }
}

void derive_adapters(DraftConfig& config) {
  take_over(config, "lora.lora_restore_path", "hf_lora_adapter_path");
  const std::string path = expand_home(config.text("lora.lora_restore_path"));
  config.derive("lora.lora_restore_path", path);
  if (config.flag("lora.enable_lora") && path.empty()) {
    constexpr int64_t kUsualRank = 16;
    if (config.integer("lora.lora_rank") == 0) config.derive("lora.lora_rank", kUsualRank);
    if (config.real("lora.lora_alpha") == 0)
      config.derive("lora.lora_alpha", 2 * config.real("lora.lora_rank"));
  }
  warn_unless(config, "lora.enable_lora", adapter_keys());
  warn_unless(config, "enable_dropout", {"lora.lora_dropout"});
}

void check_algorithm_keys(DraftConfig& config) {
  const auto refuse = [&](const Strings& keys, const std::string& advice) {
    for (const std::string& key : keys)
      config.require(!config.is_set(key) || !config.origin(key).is_changed, {key, "dpo.algo"},
                     advice);
  };
  if (uses_algorithm(config, "orpo")) {
    refuse({"dpo_beta", "dpo.dpo_beta"}, "ORPO has no beta; what TRL calls so is dpo.orpo_lambda");
  } else {
    refuse({"dpo.orpo_lambda"}, "this is a key of ORPO; remove it, or set dpo.algo=orpo");
  }
  if (uses_algorithm(config, "kto")) {
    refuse({"dpo_label_smoothing", "dpo.dpo_label_smoothing"},
           "KTO has no label smoothing; remove it");
  } else {
    refuse({"dpo.kto_desirable_weight", "dpo.kto_undesirable_weight"},
           "this is a key of KTO; remove it, or set dpo.algo=kto");
  }
}

void derive_preferences(DraftConfig& config) {
  take_over(config, "dpo.dpo_beta", "dpo_beta");
  take_over(config, "dpo.dpo_label_smoothing", "dpo_label_smoothing");
  warn_unless(config, "use_dpo",
              {"dpo_beta", "dpo_label_smoothing", "dpo.dpo_beta", "dpo.dpo_label_smoothing",
               "dpo.max_prompt_length", "dpo.algo", "dpo.orpo_lambda", "dpo.kto_desirable_weight",
               "dpo.kto_undesirable_weight"});
  if (!config.flag("use_dpo")) return;
  check_algorithm_keys(config);
  config.require(!config.flag("use_sft"), {"use_dpo", "use_sft"}, "choose one");
  config.require(!config.flag("use_multimodal") || !config.is_set("use_multimodal"),
                 {"use_dpo", "use_multimodal"}, "preferences are for text alone");
  for (const char* key : {"z_loss_multiplier", "mtp_num_layers"})
    config.require(config.value(key) == 0, {"use_dpo", key}, "DPO has no such loss; set it to 0");
  config.require(config.is_null("dpo.max_prompt_length") ||
                     config.integer("dpo.max_prompt_length") < config.integer("max_target_length"),
                 {"dpo.max_prompt_length", "max_target_length"},
                 "this leaves no room for an answer");
  if (config.flag("packing") && config.is_set("packing"))
    config.warn(config.cite("packing") +
                " has no effect: with preferences, each row holds one example");
}

void check_examples(DraftConfig& config) {
  warn_unless(config, "use_sft", {"sft_train_on_completion_only"});
  if (!reads_examples(config)) return;
  const char* key = config.flag("use_sft") ? "use_sft" : "use_dpo";
  config.require(config.flag("use_truncation") &&
                     config.text("grain_packing_type") != "concat_then_split" &&
                     config.text("dataset_type") != "c4_mlperf",
                 {key, "use_truncation", "grain_packing_type", "dataset_type"},
                 "an example cannot be split over rows, since its answer would lose its prompt");
  config.require(config.flag("tokenize_train_data") && config.flag("tokenize_eval_data"),
                 {key, "tokenize_train_data", "tokenize_eval_data"}, "examples must be text");
}

}  // namespace

void refuse_rounding_under_lora(const Config& config) {
  if (config.flag("lora.enable_lora") && config.value("quantization") == "int4") {
    fail(
        "{} also rounds activations and gradients, which ruins a trained model; for QLoRA, set "
        "lora.lora_weight_qtype=int4 in its place",
        config.cite("quantization"));
  }
}

void derive_fine_tuning(DraftConfig& config) {
  derive_adapters(config);
  derive_preferences(config);
  check_examples(config);
  if (!config.text("image_path").empty() && !config.is_set("use_multimodal"))
    config.derive("use_multimodal", true);
  warn_unless(config, "enable_wandb", {"wandb_project_name", "wandb_run_name"});
  warn_unless(config, "use_multimodal", {"image_path", "train_image_column", "eval_image_column"});
}

}  // namespace weft
