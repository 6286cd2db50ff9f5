#include "weft/cli/fit_report.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/text.h"
#include "weft/plan/accuracy.h"

namespace weft {
namespace {

// Absolute errors, and the half-widths of intervals.
struct Tally {
  void add(double error, const plan::Interval& interval) {
    errors.push_back(std::abs(error));
    half_widths.push_back((interval.high_seconds - interval.low_seconds) / (2 * (1 + error)));
    inside += interval.low_seconds <= 1 && 1 <= interval.high_seconds ? 1 : 0;
  }

  void log(const std::string& kind) {
    double total = 0;
    for (const double error : errors) total += error;
    std::ranges::sort(half_widths);
    log_result("{:<20}{:>6}{:>11.2f}%{:>7.1f}%{:>8}{:>11.1f}%", kind, errors.size(),
               100 * total / static_cast<double>(errors.size()), 100 * std::ranges::max(errors),
               inside, 100 * half_widths[half_widths.size() / 2]);
  }

  std::vector<double> errors;
  std::vector<double> half_widths;
  int inside = 0;
};

std::string kind_of(const plan::LeftOutError& run) {
  if (contains(run.traits, plan::kEightBit)) return "FP8 and int8";
  if (contains(run.traits, plan::kExperts)) return "experts";
  return "dense, " + run.chip;
}

void log_efficiencies(const std::string& heading, const plan::Efficiencies& efficiencies) {
  log_result("\n# {}", heading);
  for (const auto& [key, value] : plan::kEfficiencies)
    log_result("{}: {:.3f}", key, efficiencies.*value);
}

}  // namespace

void log_fit(const std::vector<plan::MeasuredRun>& runs) {
  const plan::Fit fit = fit_efficiencies(runs);
  const std::vector<plan::LeftOutError> left_out = left_out_errors(runs, fit);
  log_result("{:<36}{:>10}{:>12}{:>10}{:>10}{:>20}", "run", "seconds", "as it is", "fitted",
             "held out", "its interval");
  Tally all;
  std::map<std::string, Tally> by_kind;
  for (size_t i = 0; i < runs.size(); ++i) {
    const plan::MeasuredRun& run = runs[i];
    const plan::Interval interval = left_out_interval(left_out[i], run.hardware, left_out);
    log_result("{:<36}{:>10.2f}{:>+11.1f}%{:>+9.1f}%{:>+9.1f}%{:>20}", excerpt(run.name),
               run.seconds, 100 * error_of(run, run.hardware.efficiencies),
               100 * error_of(run, fit.of(run.hardware.name)), 100 * left_out[i].error,
               fmt::format("{:.2f} to {:.2f}", interval.low_seconds * run.seconds,
                           interval.high_seconds * run.seconds));
    all.add(left_out[i].error, interval);
    by_kind[kind_of(left_out[i])].add(left_out[i].error, interval);
  }
  log_result("\nwith each model on each chip held out of the fit in turn:");
  log_result("{:<20}{:>6}{:>12}{:>8}{:>8}{:>12}", "kind", "runs", "mean error", "worst", "inside",
             "half-width");
  for (auto& [kind, tally] : by_kind) tally.log(kind);
  all.log("all");
  for (const auto& [chip, efficiencies] : fit.by_chip) log_efficiencies(chip, efficiencies);
  for (const auto& [platform, efficiencies] : fit.by_platform)
    log_efficiencies("any other chip of " + platform, efficiencies);
  log_result("\n# left-out errors\nmodel\tchip\tplatform\ttraits\terror");
  for (const plan::LeftOutError& run : left_out) {
    log_result("{}\t{}\t{}\t{}\t{:.3f}", run.model, run.chip, run.platform, join(run.traits, ";"),
               run.error);
  }
}

}  // namespace weft
