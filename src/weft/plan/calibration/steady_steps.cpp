#include "weft/plan/calibration/steady_steps.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/base/error.h"

namespace weft::plan {
namespace {

constexpr const char* kStepSecondsTag = "perf/step_time_seconds";
constexpr const char* kEvaluationTag = "eval/avg_loss";
// Running totals, each recorded at the number of steps that it covers.
constexpr const char* kSavingTag = "goodput/checkpoint_seconds";
constexpr const char* kWaitingTag = "goodput/data_wait_seconds";

int64_t recorded_integer(const History& start, const char* key) {
  return parse_integer(start.text(key)).value_or(0);
}

// The step after an evaluation starts on idle devices, and the one after a save runs beside it.
std::set<int64_t> interrupted_steps(const History& start) {
  std::set<int64_t> steps;
  for (const int64_t step : start.series(kEvaluationTag).steps) steps.insert(step + 1);
  const Series& saving = start.series(kSavingTag);
  for (size_t i = 1; i < saving.steps.size(); ++i) {
    if (saving.values[i] > saving.values[i - 1]) steps.insert(saving.steps[i]);
  }
  return steps;
}

double quantile_of_sorted(const std::vector<double>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  return std::lerp(sorted[static_cast<size_t>(place)],
                   sorted[static_cast<size_t>(std::ceil(place))], place - std::floor(place));
}

}  // namespace

ProfiledSteps profiled_in(const History& start, int64_t first_step) {
  if (start.text("profiler").empty()) return {};
  constexpr int64_t kFar = int64_t{1} << 53;
  return {first_step + std::clamp<int64_t>(
                           recorded_integer(start, "skip_first_n_steps_for_profiler"), 0, kFar),
          recorded_integer(start, "profiler_steps"),
          recorded_integer(start, "profile_periodically_period")};
}

Strings steady_step_tags() { return {kStepSecondsTag, kEvaluationTag, kSavingTag, kWaitingTag}; }

void SteadySteps::add(const History& start) {
  const Series& times = start.series(kStepSecondsTag);
  if (times.steps.empty()) return;
  reported_ += std::ssize(times.steps);
  // The first step with the whole batch compiles. The second may still be warming up, and is left
  // out if the run can spare it.
  const int64_t compiling = std::max(times.steps[0], recorded_integer(start, "rampup_end_step"));
  constexpr int64_t kPlenty = 6;
  const int64_t warm = compiling + (times.steps.back() - compiling >= kPlenty ? 2 : 1);
  const ProfiledSteps profiled = profiled_in(start, times.steps[0]);
  const std::set<int64_t> interrupted = interrupted_steps(start);
  for (size_t i = 0; i < times.steps.size(); ++i) {
    const int64_t step = times.steps[i];
    if (step >= warm && !profiled.includes(step) && !interrupted.contains(step) &&
        std::isfinite(times.values[i]) && times.values[i] > 0)
      seconds_.push_back(times.values[i]);
  }

  // The first step also waits while the data is opened and shuffled, which is no lasting limit.
  const Series& waits = start.series(kWaitingTag);
  if (waits.steps.size() < 2) return;
  const size_t from = waits.steps.size() > 2 ? 1 : 0;
  const double opening = from == 0 ? times.values[0] : 0;
  waited_for_data_ += std::max(0.0, waits.values.back() - waits.values[from] - opening);
  for (size_t i = 1; i < times.steps.size(); ++i) {
    if (times.steps[i] >= waits.steps[from] && times.steps[i] < waits.steps.back())
      spent_in_steps_ += times.values[i];
  }
}

double SteadySteps::median() const {
  constexpr int64_t kFewest = 3;
  constexpr double kWidestSpread = 0.3;
  constexpr double kMostWaiting = 0.05;
  if (count() < kFewest) {
    fail(
        "{} of its {} step(s) are steady, and {} are needed; the first, those of a batch's ramp-up "
        "or a profile, and those after an evaluation or a save do not count",
        count(), reported_, kFewest);
  }
  if (spent_in_steps_ > 0 && waited_for_data_ > kMostWaiting * spent_in_steps_) {
    fail("it spent {:.0f}% of its steps waiting for data, which an estimate leaves out",
         100 * waited_for_data_ / spent_in_steps_);
  }
  std::vector<double> sorted = seconds_;
  std::ranges::sort(sorted);
  const double low = quantile_of_sorted(sorted, 0.25);
  const double middle = quantile_of_sorted(sorted, 0.5);
  const double high = quantile_of_sorted(sorted, 0.75);
  if (high - low > kWidestSpread * middle) {
    fail(
        "its steps are unsteady, with quartiles of {:.3g} s and {:.3g} s; something else may have "
        "been using the machine",
        low, high);
  }
  return middle;
}

}  // namespace weft::plan
