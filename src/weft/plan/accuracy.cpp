#include "weft/plan/accuracy.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/base/error.h"
#include "weft/config/builtin.h"

namespace weft::plan {
namespace {

// Nine tenths of a normal distribution lie within so many standard deviations.
constexpr double kNineInTen = 1.645;

// Standard deviations of the error's logarithm: where nothing at all is known; what a trait adds
// that no measured run has; and what a chip adds on which nothing was measured.
constexpr double kUnknownError = 0.1;
constexpr double kUnmeasuredTrait = 0.08;
constexpr double kUnmeasuredChip = 0.1;

// A run's weight is multiplied by this for each of these that only one of the two has. Other traits
// made no difference to the size of the errors.
constexpr double kUnlike = 0.1;
constexpr std::array<const char*, 2> kKinds = {kEightBit, kExperts};
// A team's own runs share its cluster, software and data.
constexpr double kOwnWeight = 4;

using ModelOnChip = std::pair<std::string, std::string>;
using Errors = std::vector<LeftOutError>;

std::map<ModelOnChip, std::vector<double>> by_model(const Errors& errors) {
  std::map<ModelOnChip, std::vector<double>> logarithms;
  for (const LeftOutError& run : errors)
    logarithms[{run.model, run.chip}].push_back(std::log1p(run.error));
  return logarithms;
}

// A weighted mean of squares, in which the runs of a model count as one.
struct Spread {
  void add(const Errors& errors, const std::function<double(const LeftOutError&)>& weight_of) {
    const auto models = by_model(errors);
    for (const LeftOutError& run : errors) {
      const double own =
          weight_of(run) / static_cast<double>(models.at({run.model, run.chip}).size());
      weight += own;
      squares += own * std::pow(std::log1p(run.error), 2);
    }
  }

  // `expected` counts as one more model, so that a few lucky ones cannot make it small.
  double variance(double expected) const { return (squares + expected) / (weight + 1); }

  double weight = 0;
  double squares = 0;
};

// What two runs of one model share cancels, and this is the deviation of what is left.
double deviation_of_differences(Errors errors) {
  // Layouts do not differ in precision.
  for (LeftOutError& run : errors) run.model += contains(run.traits, kEightBit) ? kEightBit : "";
  double squares = kUnknownError * kUnknownError / 4;
  double count = 1;
  for (const auto& [model, logarithms] : by_model(errors)) {
    for (size_t i = 0; i < logarithms.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        const double weight = 2 / static_cast<double>(logarithms.size());
        squares += weight * std::pow(logarithms[i] - logarithms[j], 2);
        count += weight;
      }
    }
  }
  return std::sqrt(squares / count);
}

int count_differences(const Strings& traits, const Strings& others) {
  return static_cast<int>(std::ranges::count_if(
      kKinds, [&](const char* kind) { return contains(traits, kind) != contains(others, kind); }));
}

std::string basis_of(const Interval& interval, const Strings& traits, const Hardware& hardware,
                     const Errors& on_platform) {
  if (!interval.unmeasured.empty()) {
    return fmt::format("No measured run is like this one, so that is a guess: none has {}.",
                       join(interval.unmeasured, ", or "));
  }
  size_t alike = 0;
  size_t on_chip = 0;
  for (const LeftOutError& run : on_platform) {
    if (count_differences(traits, run.traits) > 0) continue;
    ++alike;
    on_chip += run.chip == hardware.name ? 1 : 0;
  }
  std::string basis =
      alike == 0
          ? "No measured run is of this kind, so that goes by the errors on other kinds."
          : fmt::format("That goes by the errors on {} measured run{} like it, {} on this chip.",
                        alike, alike == 1 ? "" : "s", on_chip);
  if (!hardware.own_errors.empty()) basis += " Your own runs count most.";
  return basis;
}

}  // namespace

bool has_eight_bit_matmuls(const Run& run) {
  return any_task(run.workload, [](const Task& task) {
    return std::ranges::any_of(task.products, [](const Matmul& matmul) {
      return matmul.arithmetic == Arithmetic::kInt8 || matmul.arithmetic == Arithmetic::kFloat8;
    });
  });
}

Strings traits_of(const Run& run, const Hardware& hardware, const BodyTiming& step) {
  constexpr double kShortSeconds = 0.2;
  constexpr int64_t kLargeTorus = 1024;
  std::set<std::string> traits(run.traits.begin(), run.traits.end());
  if (has_eight_bit_matmuls(run)) traits.insert(kEightBit);
  if ((step.channels & (1U << kToHost | 1U << kFromHost)) != 0) traits.insert(kOffloading);
  if ((step.channels >> kNetwork & 1) != 0) traits.insert(kSeveralSlices);
  if (hardware.torus_axes > 0 && run.slice_devices() > kLargeTorus) traits.insert(kLargeSlice);
  double waiting = 0;
  for (const auto& [heading, seconds] : step.parts) {
    if (heading == kAttention && 3 * seconds > step.seconds) traits.insert(kAttentionBound);
    if (!is_compute(heading)) waiting += seconds;
  }
  if (3 * waiting > step.seconds) traits.insert(kTransferBound);
  if (step.seconds < kShortSeconds && contains({"tpu", "cuda"}, hardware.platform))
    traits.insert(kShortStep);
  return {traits.begin(), traits.end()};
}

const std::vector<LeftOutError>& published_errors() {
  static const Errors errors = [] {
    Errors rows;
    for (const TableRow& row : builtin_table("hardware/left_out_errors.tsv")) {
      Strings traits = split(row.at("traits"), ';');
      std::erase(traits, "");
      rows.push_back({row.at("model"), row.at("chip"), row.at("platform"), std::move(traits),
                      std::stod(row.at("error"))});
    }
    return rows;
  }();
  return errors;
}

Interval interval_around(double seconds, const Strings& traits, const Hardware& hardware,
                         const Errors& published) {
  const auto likeness = [&](const LeftOutError& run) {
    if (run.platform != hardware.platform) return 0.0;
    return std::pow(kUnlike, count_differences(traits, run.traits));
  };
  Spread overall;
  overall.add(published, [](const LeftOutError& /*run*/) { return 1.0; });
  Spread alike;
  alike.add(published, likeness);
  alike.add(hardware.own_errors,
            [&](const LeftOutError& run) { return kOwnWeight * likeness(run); });
  double variance = alike.variance(overall.variance(kUnknownError * kUnknownError));

  Errors on_platform = hardware.own_errors;
  std::ranges::copy_if(published, std::back_inserter(on_platform),
                       [&](const LeftOutError& run) { return run.platform == hardware.platform; });
  Interval interval;
  if (std::ranges::find(on_platform, hardware.name, &LeftOutError::chip) == on_platform.end()) {
    interval.unmeasured.push_back(hardware.name == "local" ? "this machine's chip"
                                                           : "the chip " + hardware.name);
    variance += kUnmeasuredChip * kUnmeasuredChip;
  }
  for (const std::string& trait : traits) {
    if (std::ranges::any_of(on_platform,
                            [&](const auto& run) { return contains(run.traits, trait); }))
      continue;
    interval.unmeasured.push_back(trait);
    variance += kUnmeasuredTrait * kUnmeasuredTrait;
  }
  const double factor = std::exp(kNineInTen * std::sqrt(variance));
  interval.low_seconds = seconds / factor;
  interval.high_seconds = seconds * factor;
  interval.resolution = std::expm1(deviation_of_differences(published));
  interval.basis = basis_of(interval, traits, hardware, on_platform);
  return interval;
}

Interval left_out_interval(const LeftOutError& run, const Hardware& hardware, Errors errors) {
  std::erase_if(errors, [&](const LeftOutError& other) {
    return other.model == run.model && other.chip == run.chip;
  });
  return interval_around(1 + run.error, run.traits, hardware, errors);
}

}  // namespace weft::plan
