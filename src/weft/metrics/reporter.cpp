#include "weft/metrics/reporter.h"

#include <cmath>

#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/progress.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/metrics/observer.h"

namespace weft {

namespace {

// MaxText reports 0 for a term that the model or the objective lacks.
double term_or_zero(const Metrics& metrics, const char* name) {
  return metrics.has(name) ? metrics[name] : 0;
}

template <typename... Args>
void log_metrics(fmt::format_string<Args...> line, Args&&... args) {
  if (!BriefLog::is_on()) log_result(line, std::forward<Args>(args)...);
}

void save_config(const std::string& path, const std::string& text) {
  make_directories(parent_of(path));
  if (is_file(path) && read_file(path, std::numeric_limits<int64_t>::max()) != text)
    set_aside(path);
  replace_file(path, text);
}

}  // namespace

Reporter::Reporter(ReporterOptions options, std::vector<OwnMetric> own_metrics, int64_t first_step)
    : options_(std::move(options)),
      own_metrics_(std::move(own_metrics)),
      first_step_(first_step),
      sinks_(open_sinks(options_.sinks, options_.run_name, first_step)) {
  if (!options_.config_path.empty()) save_config(options_.config_path, options_.config_text);
  const bool has_steps_left = first_step < options_.steps || options_.steps_are_estimated;
  if (options_.events_folder.empty() || !has_steps_left) return;
  try {
    if (options_.may_resume) earlier_ = goodput_before(options_.events_folder, first_step_);
  } catch (const Error& error) {
    log_warning("goodput leaves out the time before this start: {}", error.what());
  }
  events_.emplace(options_.events_folder, first_step_);
  report_goodput(first_step_, {});
  report_texts(options_.texts);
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

void Reporter::report_step(int64_t step, const Metrics& metrics, const StepCost& cost) {
  const double loss = metrics[metric::kLoss];
  const double balance_loss = term_or_zero(metrics, metric::kBalanceLoss);
  const double prediction_loss = term_or_zero(metrics, metric::kPredictionLoss);
  const double language_loss = loss - balance_loss - prediction_loss;
  const auto count = static_cast<int64_t>(metrics[metric::kCount]);
  Json values = {{"learning/loss", loss},
                 {"learning/lm_loss", language_loss},
                 {"learning/perplexity", std::exp(language_loss)},
                 {"learning/z_loss", term_or_zero(metrics, metric::kZLoss)},
                 {"learning/total_weights", count},
                 {"learning/current_learning_rate", metrics[metric::kLearningRate]},
                 {"learning/raw_grad_norm", metrics[metric::kRawGradientNorm]},
                 {"learning/grad_norm", metrics[metric::kGradientNorm]},
                 {"learning/param_norm", metrics[metric::kParameterNorm]},
                 {"learning/moe_lb_loss", balance_loss},
                 {"learning/mtp_loss", prediction_loss},
                 {"learning/indexer_loss", 0.0},  // No supported model has it.
                 {"perf/step_time_seconds", cost.seconds},
                 {"perf/per_device_tflops", cost.teraflops},
                 {"perf/per_device_tflops_per_sec", cost.teraflops / cost.seconds},
                 {"perf/per_device_tokens", cost.tokens},
                 {"perf/per_device_tokens_per_sec", cost.tokens / cost.seconds}};
  std::string extras;
  if (const double imbalance = term_or_zero(metrics, metric::kExpertImbalance); imbalance > 0) {
    const double dropped = term_or_zero(metrics, metric::kDroppedTokens);
    values["learning/moe_imbalance"] = imbalance;
    values["learning/moe_dropped_tokens"] = dropped;
    extras = fmt::format(", moe_lb_loss: {:.3f}, moe_imbalance: {:.2f}, moe_dropped_tokens: {:.0f}",
                         balance_loss, imbalance, dropped);
  }
  for (const OwnMetric& own : own_metrics_) {
    const double share = own.mean_over.empty() ? 1 : metrics[own.mean_over];
    if (share == 0) continue;
    values["learning/" + own.field] = metrics[own.name] / share;
    extras += fmt::format(", {}: {:.3f}", own.name, metrics[own.name] / share);
  }
  if (prediction_loss != 0) extras += fmt::format(", mtp_loss: {:.3f}", prediction_loss);
  if (cost.peak_teraflops > 0) {
    values["perf/mfu"] = cost.mfu();
    extras += fmt::format(", MFU: {:.1f}%", 100 * cost.mfu());
  }
  if (cost.memory_bytes > 0) values["perf/per_device_memory_bytes"] = cost.memory_bytes;
  log_metrics(
      "{}completed step: {}, seconds: {:.3f}, TFLOP/s/device: {:.3f}, Tokens/s/device: {:.3f}, "
      "total_weights: {}, loss: {:.3f}, lm_loss: {:.3f}, perplexity: {:.3f}{}, "
      "learning_rate: {:.3g}",
      step < options_.rampup_end_step ? "[Rampup Batch Size Phase] " : "", step, cost.seconds,
      cost.teraflops / cost.seconds, cost.tokens / cost.seconds, count, loss, language_loss,
      std::exp(language_loss), extras, metrics[metric::kLearningRate]);
  record(step, std::move(values));
  if (has_status_line()) show_progress(step, loss, cost);
}

void Reporter::report_eval(int64_t step, const Metrics& sums) {
  const double loss = sums.mean(metric::kLoss);
  const double z_loss = term_or_zero(sums, metric::kZLoss) / sums[metric::kCount];
  const auto count = static_cast<int64_t>(sums[metric::kCount]);
  Json values = {{"eval/avg_loss", loss},
                 {"eval/avg_perplexity", std::exp(loss)},
                 {"eval/avg_z_loss", z_loss},
                 {"eval/total_loss", sums[metric::kLoss]},
                 {"eval/total_weights", count}};
  std::string extras;
  for (const OwnMetric& own : own_metrics_) {
    const double rows = sums[own.mean_over.empty() ? metric::kCount : own.mean_over];
    if (rows == 0) continue;
    values["eval/" + own.field] = sums[own.name] / rows;
    extras += fmt::format(", {}={:.3f}", own.name, sums[own.name] / rows);
  }
  if (term_or_zero(sums, metric::kGuesses) > 0) {
    const double acceptance = 100 * sums[metric::kAcceptedGuesses] / sums[metric::kGuesses];
    values["eval/avg_mtp_acceptance_rate_percent"] = acceptance;
    extras += fmt::format(", avg_mtp_acceptance_rate={:.2f}%", acceptance);
  }
  log_metrics(
      "Completed eval after train step {}, loss={:.3f}, perplexity={:.3f}, total_weights={}, "
      "avg_z_loss={:.3f}{}",
      step, loss, std::exp(loss), count, z_loss, extras);
  record(step, std::move(values));
}

void Reporter::record(int64_t step, Json values) {
  if (events_) events_->add_scalars(step, values);
  values["step"] = step;
  values["run_name"] = options_.run_name;
  const std::string line = dump_json(values);
  for (const auto& sink : sinks_) sink->add(step, line + '\n');
  MetricsObserver::notify(step, line);
}

void Reporter::show_progress(int64_t step, double loss, const StepCost& cost) {
  constexpr double kSmoothing = 0.9;
  const double seconds =
      kSmoothing * typical_seconds_.value_or(cost.seconds) + (1 - kSmoothing) * cost.seconds;
  typical_seconds_ = seconds;
  const int64_t done = step + 1;
  const int64_t steps = std::max(options_.steps, done);  // The data may outlast its estimate.
  const std::string mfu =
      cost.peak_teraflops > 0 ? fmt::format("  MFU {:.0f}%", 100 * cost.mfu()) : "";
  set_status_line(fmt::format("{} {}/{}  loss {:.3f}  {:.0f} tokens/s{}  {} left",
                              draw_bar(static_cast<double>(done) / static_cast<double>(steps)),
                              done, steps, loss, cost.tokens / seconds, mfu,
                              format_duration(seconds * static_cast<double>(steps - done))));
}

}  // namespace weft
