#include <algorithm>
#include <cmath>

#include "weft/config/rampup.h"
#include "weft/config/rules.h"

namespace weft {
namespace {

constexpr double kMaxRows = 0x1p40;
constexpr double kMaxStages = 4096;

// `use` is train or eval. A ramp-up's keys have a `suffix`.
void derive_batch(DraftConfig& config, const std::string& use, const std::string& suffix = "") {
  const bool is_eval = use == "eval";
  const std::string key = is_eval ? "eval_per_device_batch_size" : "per_device_batch_size" + suffix;
  const std::string micro_key = "micro_batch_size_to_" + use + "_on" + suffix;
  const int64_t accumulation = is_eval ? 1 : config.integer("gradient_accumulation_steps");
  const double devices = config.real("num_target_devices");
  const double per_device = config.real(key);
  // Below one row a device, each still loads a whole row.
  const double loaded = std::trunc(devices * std::max(1.0, per_device) *
                                   std::max(1.0, config.real("expansion_factor_real_data")));
  const double used = std::trunc(devices * per_device);
  const bool is_valid =
      config.require(used >= 1, {key, "num_target_devices"}, "that is less than one row") &&
      config.require(loaded * static_cast<double>(accumulation) <= kMaxRows,
                     {key, "num_target_devices"}, "a step would have over 2^40 rows");
  if (!is_valid) config.distrust(micro_key);
  const int64_t micro = is_valid ? static_cast<int64_t>(used) : 1;
  config.derive("global_batch_size_to_load" + (is_eval ? "_eval" : suffix),
                (is_valid ? static_cast<int64_t>(loaded) : 1) * accumulation);
  config.derive("global_batch_size_to_" + use + "_on" + suffix, micro * accumulation);
  config.derive(micro_key, micro);
}

double rampup_stages(const Config& config) {
  return (config.real("per_device_batch_size") - config.real("per_device_batch_size_start")) /
         config.real("per_device_batch_size_increment");
}

void derive_rampup(DraftConfig& config) {
  derive_batch(config, "train", "_start");
  derive_batch(config, "train", "_increment");
  const double stages = rampup_stages(config);
  const Strings keys = {"per_device_batch_size", "per_device_batch_size_start",
                        "per_device_batch_size_increment"};
  if (config.require(config.integer("global_rampup_samples") > 0, {"global_rampup_samples"},
                     "it must be positive") &&
      config.real("per_device_batch_size_increment") > 0 &&
      config.require(stages > 0, keys, "a ramp-up must start below the final batch") &&
      config.require(stages == std::trunc(stages), keys, "the increment must divide the rise") &&
      config.require(stages <= kMaxStages, keys,
                     fmt::format("a ramp-up has at most {} stages", kMaxStages))) {
    config.derive("rampup_samples_per_increment_to_load",
                  config.real("global_rampup_samples") / stages);
    config.derive("rampup_end_step", batch_stages(config).back().first_step);
  }
}

}  // namespace

std::vector<BatchStage> batch_stages(const Config& config) {
  std::vector<BatchStage> stages;
  int64_t step = 0;
  const int64_t count =
      config.flag("enable_rampup_batch_size") ? std::llround(rampup_stages(config)) : 0;
  for (int64_t stage = 0; stage < count; ++stage) {
    const auto at_stage = [&](const std::string& key) {
      return config.integer(key + "_start") + stage * config.integer(key + "_increment");
    };
    stages.push_back({step, at_stage("micro_batch_size_to_train_on")});
    step += std::llround(std::ceil(config.real("rampup_samples_per_increment_to_load") /
                                   static_cast<double>(at_stage("global_batch_size_to_load"))));
  }
  stages.push_back({step, config.integer("micro_batch_size_to_train_on")});
  return stages;
}

void derive_batches(DraftConfig& config) {
  derive_batch(config, "train");
  config.derive("rampup_end_step", 0);
  if (config.flag("enable_rampup_batch_size")) derive_rampup(config);
  if (config.real("eval_per_device_batch_size") <= 0) {
    config.derive("eval_per_device_batch_size", config.real("per_device_batch_size"));
    config.distrust("eval_per_device_batch_size");  // Any fault in it was just reported.
  }
  derive_batch(config, "eval");
}

}  // namespace weft
