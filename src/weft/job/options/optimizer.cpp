#include "weft/job/options/optimizer.h"

#include "weft/config/setting.h"
#include "weft/job/options/model.h"

namespace weft {

Schedule schedule_options(const Config& config) {
  const int64_t total = config.integer("learning_rate_schedule_steps");
  const auto share = [&](const char* key) {
    return static_cast<int64_t>(static_cast<double>(total) * config.real(key));
  };
  const bool is_wsd = config.text("lr_schedule_type") == "wsd";
  const int64_t warmup = share("warmup_steps_fraction");
  return {.peak = config.real("learning_rate"),
          .last = config.real("learning_rate") * config.real("learning_rate_final_fraction"),
          .warmup_steps = warmup,
          .decay_steps = is_wsd ? share("wsd_decay_steps_fraction") : total - warmup,
          .total_steps = total,
          .cosine_decay = !is_wsd || config.text("wsd_decay_style") == "cosine",
          .holds_last = config.flag("steps_from_data")};
}

OptimizerOptions optimizer_options(const Config& config, const Target& target) {
  using Kind = OptimizerOptions::Kind;
  const std::string& kind = config.text("opt_type");
  const char* rms = "muon_consistent_rms";
  return {
      .kind = kind == "muon"       ? Kind::kMuon
              : kind == "sgd"      ? Kind::kSgd
              : kind == "adam_pax" ? Kind::kAdamPax
                                   : Kind::kAdamW,
      .schedule = schedule_options(config),
      .clipping_threshold = config.real("gradient_clipping_threshold"),
      .beta1 = config.real("adam_b1"),
      .beta2 = config.real("adam_b2"),
      .adam = {static_cast<float>(config.real("adam_eps")),
               static_cast<float>(config.real("adam_eps_root")),
               static_cast<float>(config.real("adam_weight_decay"))},
      .decay_mask = setting<Strings>(config, "adamw_mask"),
      .muon = {config.real("muon_beta"), config.real("muon_weight_decay"), config.real("adam_eps"),
               config.is_null(rms) ? std::nullopt : std::optional(config.real(rms)),
               config.flag("muon_include_routers"), config.flag("muon_per_head_qkv")},
      .mean_dtype = dtype_of(config, "mu_dtype", {.has_bfloat16 = true}),
      .is_on_host = target.has_host_memory && config.flag("optimizer_memory_host_offload")};
}

}  // namespace weft
