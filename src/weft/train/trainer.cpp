#include "weft/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/key_table.h"
#include "weft/config/rampup.h"
#include "weft/data/prefetcher.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/job/options/backend.h"
#include "weft/job/options/data.h"
#include "weft/job/options/run_state.h"
#include "weft/metrics/reporter.h"
#include "weft/models/accounting.h"
#include "weft/train/profiler.h"
#include "weft/train/run_state.h"
#include "weft/train/step_work.h"
#include "weft/train/stopping.h"

namespace weft {
namespace {

void log_rounding(const Config& config, const ModelOptions& model, const Backend& backend) {
  if (!model.precision.products) return;
  const auto& [operands, gradient, is_delayed] = *model.precision.products;
  log_info(
      "quantization={}: the dense layers round to {}, and their gradients to {}, with {}; {}{}",
      config.text("quantization"), facts_of(operands).name, facts_of(gradient).name,
      config.origin("constant_bound_config").is_changed ? "fixed scales"
      : is_delayed ? "a scale for each tensor from earlier steps"
                   : "a scale for each vector",
      backend.quantized_matmul_method(operands),
      !model.has_experts() ? ""
      : model.mixture.rounds_to_fp8 && !is_integer(operands)
          ? ". Routed experts are rounded too, with a scale for each vector"
          : ". Routers and routed experts are not rounded");
}

// What `weft calibrate --runs` needs to build the same step, and the keys' values do not show.
std::string step_choices(const Config& config, const std::string& remat_policy) {
  Strings set_keys;
  for (const Key& key : all_keys()) {
    if (config.is_set(key.name) && config.origin(key.name).layer != Layer::kPreset)
      set_keys.push_back(key.name);
  }
  return dump_json({{"version", 1}, {"remat_policy", remat_policy}, {"set_keys", set_keys}});
}

class Trainer {
 public:
  Trainer(const Config& config, const JobCheckpoints& checkpoints, Backend& backend,
          Processes& processes, const Yardstick& yardstick)
      : config_(config),
        backend_(backend),
        yardstick_(yardstick),
        stages_(batch_stages(config)),
        learner_(config, backend, training_compile_options(config)),
        tokenizer_(tokenizer_for_data(config)),
        data_(make_source(data_options(config, Split::kTrain), tokenizer_, processes,
                          checkpoints.resumed ? checkpoints.resumed->data_fingerprint : "")),
        eval_data_(config.integer("eval_interval") > 0
                       ? make_source(data_options(config, Split::kEval), tokenizer_, processes,
                                     data_->fingerprint())
                       : nullptr),
        state_(run_state_options(config), starting_point(config, checkpoints), processes, learner_,
               learner_.optimizer_slots(), *data_, tokenizer_),
        profiler_(config, backend, yardstick, processes.rank(), state_.next_step()),
        reporter_(config, state_.next_step(), processes.rank() == 0),
        prefetcher_(*data_),
        work_rates_(
            WorkRates::of(learner_.programs().model(), config.integer("max_target_length"))),
        first_step_(state_.next_step()),
        step_limit_(config.flag("steps_from_data") ? std::numeric_limits<int32_t>::max()
                                                   : config.integer("steps")),
        stopping_(processes) {
    processes.require_same("the tokenizer's checksum",
                           tokenizer_ ? to_hex(checksum(tokenizer_->file_contents())) : "");
    const int64_t parameters = count_parameters(learner_.programs().model());
    reporter_.report_texts({{"num_model_parameters", std::to_string(parameters)},
                            {"devices", backend.description()},
                            {"device_kind", backend.device_kind()},
                            {"step_choices", step_choices(config, learner_.remat_policy())},
                            {"processes", std::to_string(processes.size())}});
    log_info("training {} parameters on {}: remat_policy={}, {} of memory on each device",
             parameters, backend.description(), learner_.remat_policy(),
             format_bytes(learner_.planned_bytes()));
    if (const int64_t changing = count_optimized_parameters(learner_.programs().model());
        changing != parameters)
      log_info("{} of them change, and the rest are frozen", changing);
    if (config.text("dataset_type") == "synthetic")
      log_info("dataset_type=synthetic: the data is one batch of random tokens");
    log_rounding(config, learner_.programs().model(), backend);
    if (const Mesh& mesh = learner_.programs().mesh(); mesh.devices() > 1) {
      log_info("mesh: {}, with {} bytes of weights and state on each device", mesh.to_string(),
               learner_.state_bytes());
    }
  }

  int run() {
    try {
      return run_steps();
    } catch (const OutOfMemory& error) {
      learner_.plan().explain(error);
    }
  }

 private:
  int run_steps() {
    if (first_step_ < step_limit_) {
      prefetcher_.request(rows_at(first_step_));
    } else {
      log_info("nothing to train: the run has done {} steps; raise steps={} to go on", first_step_,
               step_limit_);
    }
    goodput_.start_up = yardstick_.since_launch.seconds();
    bool goes_on = true;
    for (int64_t number = first_step_; goes_on && number < step_limit_ && !stopping_.is_agreed();
         ++number)
      goes_on = step(number);
    finish_running();
    profiler_.finish(state_.next_step());

    if (is_last_eval_due() && !stopping_.is_agreed()) {
      // The save goes first, since an evaluation can be long.
      if (config_.flag("save_checkpoint_on_completion")) timed_save([&] { state_.save(); });
      timed_evaluation(state_.next_step() - 1);
    }
    const bool is_stopped = stopping_.is_agreed();
    if (is_stopped) log_info("stopping before step {}", state_.next_step());
    timed_save([&] {
      if (is_stopped || config_.flag("save_checkpoint_on_completion")) state_.save();
      state_.finish_saving();
    });
    if (goodput_.steps > 0) log_info("goodput: {}", report_goodput().to_string());
    stopping_.deferring_failure([&] { reporter_.finish(); });
    if (dropped_tokens_ > 0)
      log_info("truncation dropped {} tokens of long documents", dropped_tokens_);
    if (dropped_examples_ > 0) log_info("{} example(s) were left out", dropped_examples_);
    const int signal = stopping_.finish();
    if (diverged_at_)
      fail("the weights are not finite since step {}, and are not saved; try a lower learning_rate",
           *diverged_at_);
    return signal;
  }

  template <typename Save>
  void timed_save(const Save& save) {
    const Stopwatch saving;
    save();
    goodput_.checkpoints += saving.seconds();
  }

  bool timed_evaluation(int64_t number) {
    const Stopwatch evaluating;
    const bool reached_target = saving_on_failure([&] { return evaluate(number); });
    goodput_.evaluation += evaluating.seconds();
    return reached_target;
  }

  struct Running {
    int64_t number;
    Prefetcher::Item item;
    double started_at;
    double fed_at;
    std::future<std::pair<StepMetrics, double>> outcome;  // With the time at which it ended.
  };

  int64_t rows_at(int64_t step) const {
    const auto stage =
        std::find_if(stages_.rbegin(), stages_.rend(),
                     [&](const BatchStage& candidate) { return candidate.first_step <= step; });
    return stage->rows * learner_.programs().accumulation_steps();
  }

  // Bad data is no reason to lose the steps before it.
  template <typename Read>
  std::invoke_result_t<Read> saving_on_failure(const Read& read) {
    try {
      return read();
    } catch (const Error&) {
      finish_running();
      state_.save();
      state_.finish_saving();
      throw;
    }
  }

  // Returns whether the run should go on. A step is queued before the one before it is waited for,
  // so the devices never idle, unless something needs the state between the two.
  bool step(int64_t number) {
    if (profiler_.steps().starts_at(number)) {
      finish_running();
      profiler_.start(number);
    }
    const double started_at = clock_.seconds();
    saving_on_failure([&] { state_.check_folder(); });
    Prefetcher::Item item = saving_on_failure([&] { return prefetcher_.take(); });
    const double fed_at = clock_.seconds();
    if (!item.batch && number > 0 && config_.flag("generate_padding_batch_train") &&
        !config_.flag("steps_from_data"))
      item.batch = Batch(rows_at(number), row_length(config_));
    if (!item.batch) {
      finish_running();
      saving_on_failure(
          [&] { report_end_of_data(end_of_data_options(config_), first_step_, number); });
      return false;
    }
    if (number + 1 < step_limit_) prefetcher_.request(rows_at(number + 1));

    const bool is_asynchronous = learner_.programs().target().is_asynchronous;
    auto outcome = std::async(is_asynchronous ? std::launch::async : std::launch::deferred,
                              [this, wait = learner_.start_step(*item.batch, number)] {
                                const StepMetrics metrics = wait();
                                return std::pair(metrics, clock_.seconds());
                              });
    finish_running();
    running_ = {number, std::move(item), started_at, fed_at, std::move(outcome)};
    const bool ends_profile = profiler_.steps().ends_at(number);
    const bool is_late = state_.is_save_due_by_clock();
    const bool may_save = is_late || state_.may_save_after(number);
    if (is_asynchronous && !is_eval_due(number) && !may_save && !ends_profile) return true;

    finish_running();
    if (ends_profile) profiler_.finish(number + 1);
    const bool reached_target = is_eval_due(number) && timed_evaluation(number);
    if (may_save) {
      timed_save([&] {
        state_.save_if_due();
        if (is_late) state_.save();
      });
      report_goodput();
    }
    return !reached_target;
  }

  Goodput report_goodput() {
    goodput_.other += yardstick_.since_launch.seconds() - goodput_.total();
    return reporter_.report_goodput(state_.next_step(), goodput_);
  }

  void finish_running() {
    if (!running_) return;
    Running done = *std::exchange(running_, std::nullopt);
    const int64_t number = done.number;
    const Batch& batch = *done.item.batch;
    StepMetrics metrics;
    double ended_at = 0;
    std::tie(metrics, ended_at) = done.outcome.get();
    constexpr double kShortestStep = 1e-6;
    const double seconds = std::max(kShortestStep, ended_at - std::max(done.started_at, last_end_));
    const double waited = std::max(0.0, done.fed_at - std::max(done.started_at, last_end_));
    goodput_.data += waited;
    goodput_.steps += seconds - waited;
    last_end_ = ended_at;
    const double devices = config_.real("num_target_devices");
    const StepCost cost = {seconds, static_cast<double>(batch.rows * batch.length) / devices,
                           teraflops_of(batch, work_rates_) / devices, yardstick_.teraflops,
                           backend_.used_bytes()};
    stopping_.deferring_failure([&] { reporter_.report_step(number, metrics, cost); });
    note_dropped(batch.dropped_tokens);
    dropped_examples_ += batch.dropped_examples;
    stop_if_diverged(number, metrics);
    state_.complete_step(done.item.position_after, std::isfinite(metrics.parameter_norm));
    if (number % std::max<int64_t>(1, config_.integer("log_period")) == 0) report_goodput();
  }

  void note_dropped(int64_t tokens) {
    if (dropped_tokens_ == 0 && tokens > 0) {
      log_warning("{}", reads_examples(config_)
                            ? "long examples are being cut, and any that lose their whole answer "
                              "left out; raise max_target_length"
                            : "documents longer than max_target_length are being cut; "
                              "use_truncation=false keeps all of their tokens");
    }
    dropped_tokens_ += tokens;
  }

  void stop_if_diverged(int64_t number, const StepMetrics& metrics) {
    const auto check = [&](const char* what, double value) {
      if (std::isfinite(value) ||
          !config_.flag(std::isnan(value) ? "abort_on_nan_loss" : "abort_on_inf_loss"))
        return;
      state_.finish_saving();
      fail("{} is {} at step {}, which is not saved; try a lower learning_rate", what,
           std::isnan(value) ? "NaN" : "infinite", number);
    };
    check("the loss", metrics.loss);
    check("the weights' norm", metrics.parameter_norm);
    if (!std::isfinite(metrics.parameter_norm) && !diverged_at_) diverged_at_ = number;
  }

  bool is_eval_due(int64_t number) const {
    const int64_t since_start = number - config_.integer("eval_start_step");
    return eval_data_ && since_start >= 0 && since_start % config_.integer("eval_interval") == 0;
  }

  // An interval that the user fitted to the steps is left as it is.
  bool is_last_eval_due() const {
    const int64_t last = state_.next_step() - 1;
    return eval_data_ && last >= first_step_ && !is_eval_due(last) &&
           (!config_.is_set("eval_interval") || config_.flag("steps_from_data") ||
            last < config_.integer("eval_start_step"));
  }

  // Returns whether the target loss is reached.
  bool evaluate(int64_t number) {
    int64_t batches = config_.integer("eval_steps");
    if (batches <= 0)
      batches =
          config_.text("dataset_type") == "synthetic" ? 1 : std::numeric_limits<int64_t>::max();
    EvalMetrics total;
    int64_t unscored = 0;
    eval_data_->seek({});
    for (; batches > 0; --batches) {
      if (stopping_.is_agreed()) return false;
      const std::optional<Batch> batch =
          eval_data_->next(config_.integer("micro_batch_size_to_eval_on"));
      if (!batch) break;
      total += learner_.evaluate(*batch);
      unscored += batch->dropped_tokens;
    }
    if (total.scored_tokens == 0)
      fail("{}: there is no token to score", cite_data(config_, Split::kEval));
    stopping_.deferring_failure([&] { reporter_.report_eval(number, total); });
    if (unscored > 0)
      log_warning("that leaves out {} tokens of examples that do not fit; raise {}", unscored,
                  config_.cite("max_target_length"));
    const double target = config_.real("target_eval_loss");
    const bool is_reached = target > 0 && total.loss() <= target;
    if (is_reached)
      log_info("stopping: the evaluation loss has reached target_eval_loss={}", target);
    return is_reached;
  }

  const Config& config_;
  Backend& backend_;
  const Yardstick& yardstick_;
  std::vector<BatchStage> stages_;
  Learner learner_;
  std::optional<Tokenizer> tokenizer_;
  std::unique_ptr<BatchSource> data_;
  std::unique_ptr<BatchSource> eval_data_;
  RunState state_;
  Profiler profiler_;
  Reporter reporter_;
  Prefetcher prefetcher_;
  WorkRates work_rates_;
  int64_t first_step_;
  int64_t step_limit_;
  Stopping stopping_;
  std::optional<int64_t> diverged_at_;
  int64_t dropped_tokens_ = 0;
  int64_t dropped_examples_ = 0;
  Goodput goodput_;
  Stopwatch clock_;
  double last_end_ = 0;
  std::optional<Running> running_;
};

}  // namespace

int train(const Config& config, const JobCheckpoints& checkpoints, Backend& backend,
          Processes& processes, const Yardstick& yardstick) {
  Trainer trainer(config, checkpoints, backend, processes, yardstick);
  return processes.guard([&] { return trainer.run(); });
}

}  // namespace weft
