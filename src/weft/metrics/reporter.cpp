#include "weft/metrics/reporter.h"

#include <cmath>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/progress.h"
#include "weft/config/key_table.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft {

namespace {

// What only some models have.
std::string extras(const StepMetrics& metrics, bool has_preferences) {
  std::string text;
  if (metrics.expert_imbalance > 0) {
    text = fmt::format(", moe_lb_loss: {:.3f}, moe_imbalance: {:.2f}, moe_dropped_tokens: {:.0f}",
                       metrics.balance_loss, metrics.expert_imbalance, metrics.dropped_tokens);
  }
  if (has_preferences)
    text += fmt::format(", reward_accuracy: {:.3f}, reward_margin: {:.3f}", metrics.reward_accuracy,
                        metrics.reward_margin);
  return metrics.prediction_loss == 0
             ? text
             : text + fmt::format(", mtp_loss: {:.3f}", metrics.prediction_loss);
}

}  // namespace

Reporter::Reporter(const Config& config, int64_t first_step, bool writes_file)
    : run_name_(config.text("run_name")),
      first_step_(first_step),
      steps_(config.integer("steps")),
      rampup_end_step_(config.integer("rampup_end_step")),
      has_preferences_(config.flag("use_dpo")) {
  if (!writes_file) return;
  const Destinations destinations = Destinations::of(config);
  sinks_ = open_sinks(config, destinations, first_step);
  if (config.flag("save_config_to_gcs")) save_config(config, destinations.config_file);
  if (config.flag("enable_tensorboard") && (first_step < steps_ || config.flag("steps_from_data")))
    open_events(config, destinations.events_folder);
}

void Reporter::open_events(const Config& config, const std::string& folder) {
  try {
    // Without checkpoints, running it again is a new run.
    if (config.flag("enable_checkpointing")) earlier_ = goodput_before(folder, first_step_);
  } catch (const Error& error) {
    log_warning("goodput leaves out the time before this start: {}", error.what());
  }
  events_.emplace(folder, first_step_);
  report_goodput(first_step_, {});
  std::map<std::string, std::string> texts = {
      {"libtpu_init_args", environment_variable("LIBTPU_INIT_ARGS").value_or("")}};
  for (const Key& key : all_keys()) texts[key.name] = config.display(key.name);
  report_texts(texts);
}

void Reporter::report_texts(const std::map<std::string, std::string>& texts) {
  if (events_) events_->add_texts(first_step_, texts);
}

Goodput Reporter::report_goodput(int64_t steps_done, const Goodput& own) {
  const Goodput sum = earlier_ + own;
  if (events_) events_->add_scalars(steps_done, sum.to_json());
  return sum;
}

Reporter::~Reporter() {
  set_status_line("");
  try {
    finish();
  } catch (const Error& error) {
    log_warning("the last metrics are lost: {}", error.what());
  }
}

void Reporter::finish() {
  if (events_) events_->flush();
  events_.reset();
  for (const auto& sink : std::exchange(sinks_, {})) sink->flush();
}

void Reporter::report_step(int64_t step, const StepMetrics& metrics, const StepCost& cost) {
  const double perplexity = std::exp(metrics.language_loss());
  const bool is_ramping = step < rampup_end_step_;
  log_result(
      "{}completed step: {}, seconds: {:.3f}, TFLOP/s/device: {:.3f}, Tokens/s/device: {:.3f}, "
      "total_weights: {}, loss: {:.3f}, lm_loss: {:.3f}, perplexity: {:.3f}{}{}, "
      "learning_rate: {:.3g}",
      is_ramping ? "[Rampup Batch Size Phase] " : "", step, cost.seconds,
      cost.teraflops / cost.seconds, cost.tokens / cost.seconds, metrics.scored_tokens,
      metrics.loss, metrics.language_loss(), perplexity, extras(metrics, has_preferences_),
      cost.peak_teraflops > 0 ? fmt::format(", MFU: {:.1f}%", 100 * cost.mfu()) : "",
      metrics.learning_rate);
  Json values = {{"learning/loss", metrics.loss},
                 {"learning/lm_loss", metrics.language_loss()},
                 {"learning/perplexity", perplexity},
                 {"learning/z_loss", metrics.z_loss},
                 {"learning/total_weights", metrics.scored_tokens},
                 {"learning/current_learning_rate", metrics.learning_rate},
                 {"learning/raw_grad_norm", metrics.raw_gradient_norm},
                 {"learning/grad_norm", metrics.gradient_norm},
                 {"learning/param_norm", metrics.parameter_norm},
                 {"learning/moe_lb_loss", metrics.balance_loss},
                 {"learning/mtp_loss", metrics.prediction_loss},
                 // No supported model has this loss. MaxText then reports 0 too.
                 {"learning/indexer_loss", 0.0},
                 {"perf/step_time_seconds", cost.seconds},
                 {"perf/per_device_tflops", cost.teraflops},
                 {"perf/per_device_tflops_per_sec", cost.teraflops / cost.seconds},
                 {"perf/per_device_tokens", cost.tokens},
                 {"perf/per_device_tokens_per_sec", cost.tokens / cost.seconds}};
  if (has_preferences_) {
    values["learning/dpo_reward_accuracy"] = metrics.reward_accuracy;
    values["learning/dpo_reward_margin"] = metrics.reward_margin;
  }
  if (cost.peak_teraflops > 0) values["perf/mfu"] = cost.mfu();
  if (cost.memory_bytes > 0) values["perf/per_device_memory_bytes"] = cost.memory_bytes;
  if (metrics.expert_imbalance > 0) {
    values["learning/moe_imbalance"] = metrics.expert_imbalance;
    values["learning/moe_dropped_tokens"] = metrics.dropped_tokens;
  }
  record(step, std::move(values));
  if (has_status_line()) show_progress(step, metrics.loss, cost);
}

void Reporter::report_eval(int64_t step, const EvalMetrics& metrics) {
  const double perplexity = std::exp(metrics.loss());
  const double z_loss = metrics.per_token(metrics.total_z_loss);
  const double acceptance = 100 * static_cast<double>(metrics.accepted_guesses) /
                            static_cast<double>(std::max<int64_t>(1, metrics.guesses));
  log_result(
      "Completed eval after train step {}, loss={:.3f}, perplexity={:.3f}, total_weights={}, "
      "avg_z_loss={:.3f}{}",
      step, metrics.loss(), perplexity, metrics.scored_tokens, z_loss,
      has_preferences_
          ? fmt::format(", reward_accuracy={:.3f}", metrics.per_token(metrics.right_pairs))
      : metrics.guesses > 0 ? fmt::format(", avg_mtp_acceptance_rate={:.2f}%", acceptance)
                            : "");
  Json values = {{"eval/avg_loss", metrics.loss()},
                 {"eval/avg_perplexity", perplexity},
                 {"eval/avg_z_loss", z_loss},
                 {"eval/total_loss", metrics.total_loss},
                 {"eval/total_weights", metrics.scored_tokens}};
  if (has_preferences_) values["eval/dpo_reward_accuracy"] = metrics.per_token(metrics.right_pairs);
  if (metrics.guesses > 0) values["eval/avg_mtp_acceptance_rate_percent"] = acceptance;
  record(step, std::move(values));
}

void Reporter::record(int64_t step, Json values) {
  if (events_) events_->add_scalars(step, values);
  values["step"] = step;
  values["run_name"] = run_name_;
  for (const auto& sink : sinks_) sink->add(step, dump_json(values) + '\n');
}

void Reporter::show_progress(int64_t step, double loss, const StepCost& cost) {
  constexpr double kSmoothing = 0.9;
  const double seconds =
      kSmoothing * typical_seconds_.value_or(cost.seconds) + (1 - kSmoothing) * cost.seconds;
  typical_seconds_ = seconds;
  const int64_t done = step + 1;
  steps_ = std::max(steps_, done);  // The data may outlast its estimate.
  const std::string mfu =
      cost.peak_teraflops > 0 ? fmt::format("  MFU {:.0f}%", 100 * cost.mfu()) : "";
  set_status_line(fmt::format("{} {}/{}  loss {:.3f}  {:.0f} tokens/s{}  {} left",
                              draw_bar(static_cast<double>(done) / static_cast<double>(steps_)),
                              done, steps_, loss, cost.tokens / seconds, mfu,
                              format_duration(seconds * static_cast<double>(steps_ - done))));
}

}  // namespace weft
