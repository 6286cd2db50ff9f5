#include "weft/plan/ranking.h"

#include <fmt/format.h>

#include "weft/plan/report.h"

namespace weft::plan {
namespace {

std::string speed_against(const Candidate& other, const Candidate& first) {
  const double ratio = first.estimate.tokens_per_second / other.estimate.tokens_per_second;
  const double percent = 100 * (std::max(ratio, 1 / ratio) - 1);
  if (percent < 0.05) return "as fast";
  return fmt::format("{:.1f}% {}", percent, ratio > 1 ? "slower" : "faster");
}

std::string tie_breaker(const Candidate& other, const Candidate& first) {
  const auto rank = [](const Candidate& one) {
    return std::tuple(one.standing.unmeasured.size(), one.kind.complexity, one.kind.model_degree);
  };
  if (other.standing.unmeasured.size() > first.standing.unmeasured.size())
    return "is more like the measured runs";
  if (rank(other) > rank(first)) return "is simpler";
  if (rank(other) == rank(first)) {
    if (other.standing.is_outdone) return "is the fastest on its mesh";
    if (other.estimate.fullness() > first.estimate.fullness()) return "has more memory to spare";
  }
  return "is nearer to the fastest estimate";
}

std::string largest_loss(const Candidate& other, const Candidate& first) {
  const double scale = first.run.tokens / other.run.tokens;
  std::string worst;
  double most = 0;
  for (const auto& [heading, seconds] : other.estimate.parts) {
    const double more = seconds * scale - first.estimate.seconds_of(heading);
    if (more > most && heading != kStragglers) std::tie(worst, most) = std::tie(heading, more);
  }
  if (worst.empty()) return "";
  const bool recomputes = (worst == kMatmuls || worst == kAttention) &&
                          other.run.remat_policy != "none" && other.run.mesh == first.run.mesh;
  return fmt::format(": {} more {} {}{} for as many tokens", format_seconds(most),
                     is_compute(worst) ? "in" : "waiting for", recomputes ? "recomputed " : "",
                     worst);
}

}  // namespace

std::string why_behind(const Candidate& other, const Candidate& first) {
  const std::string speed = speed_against(other, first);
  if (are_tied(other, first))
    return fmt::format("{} by the estimate, which is a tie; the first {}", speed,
                       tie_breaker(other, first));
  if (other.estimate.tokens_per_second * (1 + first.standing.resolution) >=
      first.estimate.tokens_per_second)
    return speed + " by the estimate, but less certain than the first";
  return speed + largest_loss(other, first);
}

std::string unmeasured_note(const Candidate& one, bool is_first) {
  const Standing& standing = one.standing;
  if (standing.unmeasured.empty()) return "";
  const std::string fact = "No measured run on such chips has " + join(standing.unmeasured, " or ");
  if (standing.extra_uncertainty == 0) return fact + '.';
  if (!is_first)
    return fmt::format("{}, so it is ranked as if it were {:.0f}% slower.", fact,
                       100 * standing.extra_uncertainty);
  return fmt::format(
      "{}. It wins because it is {:.0f}% ahead of the fastest measured kind of layout, which is "
      "more than its extra uncertainty of {:.0f}%.",
      fact, 100 * standing.lead, 100 * standing.extra_uncertainty);
}

}  // namespace weft::plan
