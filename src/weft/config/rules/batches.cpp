#include <algorithm>
#include <cmath>

#include "weft/config/rampup.h"
#include "weft/config/rules.h"

namespace weft {
namespace {

constexpr double kMaxRows = 0x1p40;
constexpr double kMaxStages = 4096;

struct BatchKeys {
  std::string per_device;
  std::string loaded;
  std::string used;
  std::string micro;
};

void derive_batch(Rules& rules, const BatchKeys& keys, int64_t accumulation) {
  Config& config = rules.config;
  const double devices = config.real("num_target_devices");
  const double per_device = config.real(keys.per_device);
  // Below one row a device, each still loads a whole row.
  const double loaded = std::trunc(devices * std::max(1.0, per_device) *
                                   std::max(1.0, config.real("expansion_factor_real_data")));
  const double used = std::trunc(devices * per_device);
  const bool is_valid =
      rules.require(used >= 1, {keys.per_device, "num_target_devices"},
                    "that is less than one row") &&
      rules.require(loaded * static_cast<double>(accumulation) <= kMaxRows,
                    {keys.per_device, "num_target_devices"}, "a step would have over 2^40 rows");
  if (!is_valid) rules.distrust(keys.micro);
  const int64_t micro = is_valid ? static_cast<int64_t>(used) : 1;
  config.derive(keys.loaded, (is_valid ? static_cast<int64_t>(loaded) : 1) * accumulation);
  config.derive(keys.used, micro * accumulation);
  config.derive(keys.micro, micro);
}

void derive_train_batch(Rules& rules, const std::string& suffix) {
  derive_batch(rules,
               {"per_device_batch_size" + suffix, "global_batch_size_to_load" + suffix,
                "global_batch_size_to_train_on" + suffix, "micro_batch_size_to_train_on" + suffix},
               rules.config.integer("gradient_accumulation_steps"));
}

double rampup_stages(const Config& config) {
  return (config.real("per_device_batch_size") - config.real("per_device_batch_size_start")) /
         config.real("per_device_batch_size_increment");
}

void derive_rampup(Rules& rules) {
  Config& config = rules.config;
  derive_train_batch(rules, "_start");
  derive_train_batch(rules, "_increment");
  const double stages = rampup_stages(config);
  const Strings keys = {"per_device_batch_size", "per_device_batch_size_start",
                        "per_device_batch_size_increment"};
  if (rules.require(config.integer("global_rampup_samples") > 0, {"global_rampup_samples"},
                    "it must be positive") &&
      config.real("per_device_batch_size_increment") > 0 &&
      rules.require(stages > 0, keys, "a ramp-up must start below the final batch") &&
      rules.require(stages == std::trunc(stages), keys, "the increment must divide the rise") &&
      rules.require(stages <= kMaxStages, keys,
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

void derive_batches(Rules& rules) {
  Config& config = rules.config;
  derive_train_batch(rules, "");
  config.derive("rampup_end_step", 0);
  if (config.flag("enable_rampup_batch_size")) derive_rampup(rules);
  if (config.real("eval_per_device_batch_size") <= 0) {
    config.derive("eval_per_device_batch_size", config.real("per_device_batch_size"));
    rules.distrust("eval_per_device_batch_size");  // Any fault in it was just reported.
  }
  derive_batch(rules,
               {"eval_per_device_batch_size", "global_batch_size_to_load_eval",
                "global_batch_size_to_eval_on", "micro_batch_size_to_eval_on"},
               1);
}

}  // namespace weft
