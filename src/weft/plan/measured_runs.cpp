#include "weft/plan/measured_runs.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/threads.h"
#include "weft/plan/statistics.h"

namespace weft::plan {
namespace {

// No efficiency explains such a time, and the fit would spoil every estimate in trying.
std::string why_implausible(double ratio, const std::vector<double>& ratios_on_chip) {
  constexpr double kFromEstimate = 10;
  constexpr double kFromOthers = 2.5;
  const auto exceeds = [](double factor, double most) {
    return !(factor <= most && factor >= 1 / most);
  };
  if (exceeds(ratio, kFromEstimate))
    return fmt::format("its time is {:.3g} times the estimate; is it in seconds, for one step?",
                       ratio);
  const double usual = upper_median(ratios_on_chip);
  if (ratios_on_chip.size() < 3 || !exceeds(ratio / usual, kFromOthers)) return "";
  return fmt::format(
      "its time is {:.3g} times the estimate, and most on its chip are about {:.3g} times; time it "
      "again",
      ratio, usual);
}

}  // namespace

Setup setup_of(const Measurement& row, const std::optional<Hardware>& described) {
  return described ? Setup({row.arguments}, *described) : Setup({row.arguments}, "");
}

void log_skipped(const Measurement& run, const std::string& reason) {
  log_warning("skipped {} ({}): {}", excerpt(run.name), run.source, reason);
}

std::vector<MeasuredRun> trace_each(const std::vector<Measurement>& measurements,
                                    FunctionRef<MeasuredRun(const Measurement&)> trace) {
  std::vector<std::optional<MeasuredRun>> traced(measurements.size());
  Strings refusals(measurements.size());
  std::vector<double> ratios(measurements.size());
  for_each_on_threads(std::ssize(measurements), usable_cores(), [&](int64_t i) {
    try {
      const MeasuredRun& run = traced[i].emplace(trace(measurements[i]));
      ratios[i] = run.seconds / time_run(run.run, run.hardware)[0].seconds;
    } catch (const Error& error) {
      refusals[i] = error.what();
    }
  });
  std::map<std::string, std::vector<double>> by_chip;
  for (size_t i = 0; i < traced.size(); ++i) {
    if (traced[i]) by_chip[traced[i]->hardware.name].push_back(ratios[i]);
  }
  std::vector<MeasuredRun> runs;
  for (size_t i = 0; i < traced.size(); ++i) {
    if (traced[i]) refusals[i] = why_implausible(ratios[i], by_chip[traced[i]->hardware.name]);
    if (traced[i] && refusals[i].empty()) {
      runs.push_back(std::move(*traced[i]));
    } else {
      log_skipped(measurements[i], refusals[i]);
    }
  }
  return runs;
}

std::vector<MeasuredRun> read_measured_runs(const std::string& path,
                                            const std::string& hardware_file) {
  std::optional<Hardware> described;
  if (!hardware_file.empty()) described = find_hardware("", hardware_file);
  std::vector<MeasuredRun> runs = trace_each(read_run_table(path), [&](const Measurement& row) {
    const Setup setup = setup_of(row, described);
    return MeasuredRun{row.name, row.seconds, setup.hardware,
                       trace_run(setup.config(), setup.hardware)};
  });
  if (runs.empty()) fail("Weft can simulate none of the runs of {}", path);
  return runs;
}

}  // namespace weft::plan
