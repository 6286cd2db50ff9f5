#include "weft/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "weft/base/brief_log.h"
#include "weft/base/checksum.h"
#include "weft/base/log.h"
#include "weft/data/prefetcher.h"
#include "weft/train/step_work.h"

namespace weft {
namespace {

class Trainer : TrainingParts {
 public:
  Trainer(const LoopOptions& options, const TrainingParts& parts)
      : TrainingParts(parts),
        options_(options),
        step_(learner.programs().options()),
        prefetcher_(data, options.prefetches),
        work_rates_(WorkRates::of(step_.model, step_.document_length, step_.row_work)),
        first_step_(state.next_step()) {}

  int run() {
    if (first_step_ < options_.step_limit) {
      prefetcher_.request(rows_at(first_step_));
    } else {
      log_detail("nothing to train: the run has done {} steps; raise steps={} to go on",
                 first_step_, options_.step_limit);
    }
    goodput_.start_up = peaks.since_launch.seconds();
    bool goes_on = true;
    for (int64_t number = first_step_;
         goes_on && number < options_.step_limit && !stopping.is_agreed(); ++number)
      goes_on = step(number);
    finish_running();
    profiler.finish(state.next_step());

    if (is_last_eval_due() && !stopping.is_agreed()) {
      // The save goes first, since an evaluation can be long.
      if (options_.saves_at_end) timed_save([&] { state.save(); });
      timed_evaluation(state.next_step() - 1);
    }
    const bool is_stopped = stopping.is_agreed();
    if (is_stopped) log_info("stopping before step {}", state.next_step());
    timed_save([&] {
      if (is_stopped || options_.saves_at_end) state.save();
      state.finish_saving();
    });
    if (goodput_.steps > 0) log_detail("goodput: {}", report_goodput().to_string());
    stopping.deferring_failure([&] { reporter.finish(); });
    if (dropped_tokens_ > 0)
      log_info("truncation dropped {} tokens of long documents", dropped_tokens_);
    if (dropped_examples_ > 0)
      log_info("{} example(s) with a blank answer, equal answers, or none that fits, were left out",
               dropped_examples_);
    const int signal = stopping.finish();
    if (diverged_at_)
      fail("the weights are not finite since step {}, and are not saved; try a lower learning_rate",
           *diverged_at_);
    return signal;
  }

 private:
  void timed_save(FunctionRef<void()> save) {
    const Stopwatch saving;
    save();
    goodput_.checkpoints += saving.seconds();
  }

  // Returns whether the target loss is reached.
  bool timed_evaluation(int64_t number) {
    const Stopwatch evaluating;
    const std::optional<Metrics> sums = saving_on_failure([&] { return evaluate(number); });
    goodput_.evaluation += evaluating.seconds();
    if (!sums) return false;
    const double loss = sums->mean(metric::kLoss);
    const std::string scored = fmt::format(
        "{} {}", to_hex(checksum(evaluation_data->fingerprint())), (*sums)[metric::kCount]);
    timed_save([&] { state.note_evaluation(loss, scored); });
    const double target = options_.evaluation.target_loss;
    const bool is_reached = target > 0 && loss <= target;
    if (is_reached)
      log_info("stopping: the evaluation loss has reached target_eval_loss={}", target);
    return is_reached;
  }

  struct Running {
    int64_t number;
    Prefetcher::Item item;
    double started_at;
    double fed_at;
    std::future<std::pair<Metrics, double>> outcome;  // With the time at which it ended.
  };

  int64_t rows_at(int64_t step) const {
    return std::prev(options_.rows.upper_bound(step))->second * step_.accumulation_steps;
  }

  // Bad data is no reason to lose the steps before it.
  template <typename Read>
  std::invoke_result_t<Read> saving_on_failure(const Read& read) {
    try {
      return read();
    } catch (const Error&) {
      finish_running();
      state.save();
      state.finish_saving();
      throw;
    }
  }

  // Returns whether the run should go on. A step is queued before the one before it is waited for,
  // so the devices never idle, unless something needs the state between the two.
  bool step(int64_t number) {
    if (profiler.steps().starts_at(number)) {
      finish_running();
      profiler.start(number);
    }
    const double started_at = clock_.seconds();
    saving_on_failure([&] { state.check_folder(); });
    Prefetcher::Item item = saving_on_failure([&] { return prefetcher_.take(); });
    const double fed_at = clock_.seconds();
    if (!item.batch && number > 0 && options_.pads_after_data)
      item.batch = Batch(rows_at(number), step_.row_length);
    if (!item.batch) {
      finish_running();
      saving_on_failure([&] { report_end_of_data(options_.end_of_data, first_step_, number); });
      return false;
    }
    if (number + 1 < options_.step_limit) prefetcher_.request(rows_at(number + 1));

    const bool is_asynchronous = learner.programs().target().is_asynchronous;
    auto outcome = std::async(is_asynchronous ? std::launch::async : std::launch::deferred,
                              [this, wait = learner.start_step(*item.batch, number)] {
                                const Metrics metrics = wait();
                                return std::pair(metrics, clock_.seconds());
                              });
    finish_running();
    running_ = {number, std::move(item), started_at, fed_at, std::move(outcome)};
    const bool ends_profile = profiler.steps().ends_at(number);
    const bool is_late = state.is_save_due_by_clock();
    const bool may_save = is_late || state.may_save_after(number);
    if (is_asynchronous && !is_eval_due(number) && !may_save && !ends_profile) return true;

    finish_running();
    if (ends_profile) profiler.finish(number + 1);
    const bool reached_target = is_eval_due(number) && timed_evaluation(number);
    if (may_save) {
      timed_save([&] {
        state.save_if_due();
        if (is_late) state.save();
      });
      report_goodput();
    }
    return !reached_target;
  }

  Goodput report_goodput() {
    goodput_.other += peaks.since_launch.seconds() - goodput_.total();
    return reporter.report_goodput(state.next_step(), goodput_);
  }

  void finish_running() {
    if (!running_) return;
    Running done = *std::exchange(running_, std::nullopt);
    const int64_t number = done.number;
    const Batch& batch = *done.item.batch;
    Metrics metrics;
    double ended_at = 0;
    std::tie(metrics, ended_at) = done.outcome.get();
    constexpr double kShortestStep = 1e-6;
    const double seconds = std::max(kShortestStep, ended_at - std::max(done.started_at, last_end_));
    const double waited = std::max(0.0, done.fed_at - std::max(done.started_at, last_end_));
    goodput_.data += waited;
    goodput_.steps += seconds - waited;
    last_end_ = ended_at;
    const auto devices = static_cast<double>(learner.programs().mesh().devices());
    const StepCost cost = {seconds, static_cast<double>(batch.rows * batch.length) / devices,
                           teraflops_of(batch, work_rates_) / devices, peaks.teraflops,
                           learner.weights().runtime().backend().used_bytes()};
    stopping.deferring_failure([&] { reporter.report_step(number, metrics, cost); });
    if (dropped_tokens_ == 0 && batch.dropped_tokens > 0) {
      log_warning("{}", !options_.end_of_data.cited_example_length.empty()
                            ? "long examples are being cut, and any that lose their whole answer "
                              "left out; raise max_target_length"
                            : "documents longer than max_target_length are being cut; "
                              "use_truncation=false keeps all of their tokens");
    }
    dropped_tokens_ += batch.dropped_tokens;
    dropped_examples_ += batch.dropped_examples;
    stop_if_diverged(number, metrics);
    state.complete_step(done.item.position_after, std::isfinite(metrics[metric::kParameterNorm]));
    if (number % options_.goodput_period == 0) report_goodput();
  }

  void stop_if_diverged(int64_t number, const Metrics& metrics) {
    const auto check = [&](const char* what, double value) {
      if (std::isfinite(value) ||
          !(std::isnan(value) ? options_.aborts_on_nan : options_.aborts_on_infinity))
        return;
      state.finish_saving();
      fail("{} is {} at step {}, which is not saved; try a lower learning_rate", what,
           std::isnan(value) ? "NaN" : "infinite", number);
    };
    check("the loss", metrics[metric::kLoss]);
    check("the weights' norm", metrics[metric::kParameterNorm]);
    if (!std::isfinite(metrics[metric::kParameterNorm]) && !diverged_at_) diverged_at_ = number;
  }

  bool is_eval_due(int64_t number) const {
    const int64_t since_start = number - options_.evaluation.start_step;
    return evaluation_data && since_start >= 0 && since_start % options_.evaluation.interval == 0;
  }

  bool is_last_eval_due() const {
    const int64_t last = state.next_step() - 1;
    return evaluation_data && last >= first_step_ && !is_eval_due(last) &&
           (options_.evaluation.follows_last_step || last < options_.evaluation.start_step);
  }

  // Nothing if the run is stopped meanwhile.
  std::optional<Metrics> evaluate(int64_t number) {
    Metrics total;
    int64_t unscored = 0;
    evaluation_data->seek({});
    for (int64_t batches = options_.evaluation.batches; batches > 0; --batches) {
      if (stopping.is_agreed()) return std::nullopt;
      const std::optional<Batch> batch = evaluation_data->next(step_.evaluation_rows.value());
      if (!batch) break;
      total += learner.evaluate(*batch);
      unscored += batch->dropped_tokens;
    }
    if (!total.has(metric::kCount) || total[metric::kCount] == 0)
      fail("{}: there is no token to score", options_.evaluation.cited_data);
    stopping.deferring_failure([&] { reporter.report_eval(number, total); });
    if (unscored > 0)
      log_warning("that leaves out {} tokens of examples that do not fit; raise {}", unscored,
                  options_.evaluation.cited_length);
    return total;
  }

  const LoopOptions& options_;
  const StepOptions& step_;
  Prefetcher prefetcher_;
  WorkRates work_rates_;
  int64_t first_step_;
  std::optional<int64_t> diverged_at_;
  int64_t dropped_tokens_ = 0;
  int64_t dropped_examples_ = 0;
  Goodput goodput_;
  Stopwatch clock_;
  double last_end_ = 0;
  std::optional<Running> running_;
};

}  // namespace

int run_training_loop(const LoopOptions& options, const TrainingParts& parts) {
  Trainer trainer(options, parts);
  return parts.learner.weights().runtime().processes().guard([&] {
    try {
      return trainer.run();
    } catch (const OutOfMemory& error) {
      parts.learner.plan().explain(error);
    }
  });
}

}  // namespace weft
