#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/report/runs.h"

namespace weft::report {
namespace {

struct Divergence {
  int64_t step;
  std::string detail;
};

double relative_difference(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) / std::max(std::abs(a), std::abs(b))
                                              : INFINITY;
}

struct Agreement {
  // Over the steps that both have, up to the first that differs.
  void compare(const std::string& tag, const Series& ours, const Series& theirs, double tolerance) {
    int64_t count = 0;
    for (size_t i = 0, j = 0; i < ours.steps.size() && j < theirs.steps.size();) {
      if (ours.steps[i] != theirs.steps[j]) {
        ++(ours.steps[i] < theirs.steps[j] ? i : j);
        continue;
      }
      const double difference = relative_difference(ours.values[i], theirs.values[j]);
      shared_steps = std::max(shared_steps, ++count);
      if (difference > tolerance) {
        divergences.push_back(
            {ours.steps[i], fmt::format("  {}: {} against {}, a relative {:.2g}", tag,
                                        ours.values[i], theirs.values[j], difference)});
        return;
      }
      largest = std::max(largest, difference);
      ++i, ++j;
    }
  }

  int64_t shared_steps = 0;
  double largest = 0;
  std::vector<Divergence> divergences;
};

std::string span_of(const NamedRun& run) {
  const Series& loss = run.history.series("learning/loss");
  return loss.steps.empty() ? run.name + " has no step"
                            : fmt::format("{} has steps {} to {}", run.name, loss.steps.front(),
                                          loss.steps.back());
}

}  // namespace

Comparison compare_runs(const std::string& first, const std::string& second, double tolerance) {
  if (std::isnan(tolerance) || tolerance < 0)
    fail("--tolerance is {}; write 0 or more, such as 1e-4", tolerance);
  const std::vector<NamedRun> runs = read_runs({first, second}, {"learning/", "eval/"});
  const std::string spans = span_of(runs[0]) + ", and " + span_of(runs[1]);
  Agreement agreement;
  for (const auto& [tag, series] : runs[0].history.scalars) {
    // A perplexity only magnifies its loss's difference.
    if (!tag.ends_with("perplexity"))
      agreement.compare(tag, series, runs[1].history.series(tag), tolerance);
  }
  if (agreement.shared_steps == 0) fail("the runs have no step in common: {}", spans);
  if (agreement.divergences.empty()) {
    return {true,
            fmt::format("the runs agree {} on the {} steps that both have: {}",
                        agreement.largest == 0 ? "exactly"
                                               : fmt::format("within {:.2g}", agreement.largest),
                        agreement.shared_steps, spans)};
  }
  const int64_t step = std::ranges::min(agreement.divergences, {}, &Divergence::step).step;
  Strings lines = {fmt::format("{} and {} part at step {}:", runs[0].name, runs[1].name, step)};
  for (const Divergence& divergence : agreement.divergences) {
    if (divergence.step == step) lines.push_back(divergence.detail);
  }
  const std::vector<Strings> keys = differing_keys(runs);
  if (!keys.empty()) lines.emplace_back("keys that differ:");
  for (const Strings& key : keys)
    lines.push_back(
        fmt::format("  {}: '{}' against '{}'", key[0], excerpt(key[1]), excerpt(key[2])));
  return {false, join(lines, "\n")};
}

}  // namespace weft::report
