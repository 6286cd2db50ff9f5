// The run's length, and the schedules that MLPerf's training rules prescribe.
#include <cmath>

#include "weft/config/rules.h"

namespace weft {
namespace {

int64_t rounded_up(double value) { return std::llround(std::ceil(value)); }

void prescribe(Config& config, const std::string& key, Json value) {
  if (!config.is_set(key)) config.derive(key, std::move(value));
}

// The rules count warm-up and decay in rows.
void set_schedule(Config& config, double warmup_rows, double total_rows) {
  const auto steps = [&](double rows) {
    return rounded_up(rows / config.real("global_batch_size_to_train_on") - 1e-6);
  };
  prescribe(config, "learning_rate_schedule_steps", steps(total_rows));
  prescribe(config, "warmup_steps_fraction",
            static_cast<double>(steps(warmup_rows)) / static_cast<double>(steps(total_rows)));
}

void derive_mlperf(Config& config) {
  const double batch = config.real("global_batch_size_to_train_on");
  if (config.text("model_name") == "gpt3-175b") {
    prescribe(config, "learning_rate", batch <= 3584 ? 2e-5 : 3e-5);
    set_schedule(config, 265.0 * 1536, 108600.0 * 1536);
    prescribe(config, "eval_interval", rounded_up(24567 / batch));
    return;
  }
  const double length = config.real("max_target_length");
  prescribe(config, "learning_rate", 8e-5 * batch / 1152);
  set_schedule(config, 8000.0 * 1152, 1200000.0 * 1152);
  prescribe(config, "eval_steps",
            rounded_up(5760.0 * 8192 / length / config.real("global_batch_size_to_eval_on")));
  prescribe(config, "eval_interval", rounded_up(377487360 / length / batch));
}

}  // namespace

void derive_schedule(DraftConfig& config) {
  const std::string length = "learning_rate_schedule_steps";
  // Steps beyond the schedule would have a rate of 0.
  if (config.is_set(length) && config.integer(length) != -1 && !config.is_set("steps") &&
      config.origin("steps").layer != Layer::kCheckpoint)
    config.derive("steps", -1);
  if (config.integer(length) == -1) config.derive(length, config.integer("steps"));
  if (config.integer("steps") == -1) config.derive("steps", config.integer(length));
  config.require(config.integer("steps") != -1, {"steps", length}, "at most one of them can be -1");
  if (config.text("dataset_type") == "c4_mlperf") derive_mlperf(config);
  config.require(
      config.text("lr_schedule_type") != "wsd" ||
          config.real("warmup_steps_fraction") + config.real("wsd_decay_steps_fraction") <= 1,
      {"warmup_steps_fraction", "wsd_decay_steps_fraction"}, "together they must not exceed 1");
}

}  // namespace weft
