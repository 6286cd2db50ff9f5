#pragma once

#include <array>
#include <string>

#include "weft/config/config.h"

// What several layers ask about a run that fine-tunes.

namespace weft {

// Whether the data is prompts with answers, rather than documents.
inline bool reads_examples(const Config& config) {
  return config.flag("use_sft") || config.flag("use_dpo");
}

inline bool is_fine_tuning(const Config& config) {
  return reads_examples(config) || config.flag("lora.enable_lora");
}

// Whether the run learns from preferences by "dpo", "orpo" or "kto".
inline bool uses_algorithm(const Config& config, std::string_view name) {
  return config.flag("use_dpo") && config.text("dpo.algo") == name;
}

// With DPO and ORPO, a row holds a prompt with its chosen answer, and then with its rejected one.
inline int64_t sequences_in_row(const Config& config) {
  return config.flag("use_dpo") && !uses_algorithm(config, "kto") ? 2 : 1;
}

inline int64_t row_length(const Config& config) {
  return sequences_in_row(config) * config.integer("max_target_length");
}

// load_parameters_path or load_full_state_path, of which at most one is set.
inline std::string weights_path(const Config& config) {
  return config.text("load_parameters_path") + config.text("load_full_state_path");
}

// The adapter that a job starts from; empty if there is none.
inline std::string adapter_path(const Config& config) {
  return config.flag("lora.enable_lora") ? config.text("lora.lora_restore_path") : "";
}

// Throws if training would take quantization=int4 where QLoRA is meant.
void refuse_rounding_under_lora(const Config& config);

// The keys that say what an adapter is. It keeps them, and so does a run that resumes.
inline constexpr std::array<const char*, 10> kAdapterShapeKeys = {
    "lora.lora_rank",          "lora.lora_alpha",      "lora.rank_pattern",
    "lora.alpha_pattern",      "lora.use_dora",        "lora.lora_dropout",
    "lora.lora_module_path",   "lora.exclude_modules", "lora.modules_to_save",
    "lora.ensure_weight_tying"};

// All that need lora.enable_lora.
inline Strings adapter_keys() {
  Strings keys = {kAdapterShapeKeys.begin(), kAdapterShapeKeys.end()};
  keys.insert(keys.end(),
              {"lora.lora_weight_qtype", "lora.lora_restore_path", "hf_lora_adapter_path"});
  return keys;
}

// Of adapters, in training.
inline double adapter_dropout_rate(const Config& config) {
  const std::string key = "lora.lora_dropout";
  return config.flag("lora.enable_lora") && config.flag("enable_dropout") && !config.is_null(key)
             ? config.real(key)
             : 0;
}

}  // namespace weft
