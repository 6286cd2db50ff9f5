#include <set>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/io/json.h"
#include "weft/plan/report.h"
#include "weft/plan/search.h"
#include "weft/train/training_plan.h"

namespace weft {
namespace {

using plan::Candidate;
using plan::format_count;

constexpr double kDay = 24 * 3600;

// The best of each mesh and remat policy, so that the list shows real alternatives.
std::vector<Candidate> distinct(std::vector<Candidate> all) {
  std::set<std::pair<std::string, std::string>> seen;
  std::erase_if(all, [&](const Candidate& one) {
    return !seen.emplace(one.run.mesh, one.run.remat_policy).second;
  });
  return all;
}

Strings with_arguments(Strings given, const Candidate& candidate) {
  given.insert(given.end(), candidate.arguments.begin(), candidate.arguments.end());
  return given;
}

// Drops the leaders that the real compiler cannot fit, and gives its peak for the one that it can.
int64_t verify(ConfigSources sources, std::vector<Candidate>& candidates) {
  constexpr int kAttempts = 5;
  const Strings given = sources.arguments;
  for (int attempt = 0; attempt < kAttempts && !candidates.empty(); ++attempt) {
    log_info("compiling {}", join(candidates[0].arguments, " "));
    sources.arguments = with_arguments(given, candidates[0]);
    sources.arguments.emplace_back("log_config=false");
    const bool is_cpu = candidates[0].run.platform == "cpu";
    const StartedJob job = is_cpu ? start_job(sources, Job::kTrain) : start_compiling(sources);
    const TrainingPlan compiled(job.config, StepPrograms(job.config, job.backend->target()),
                                *job.backend);
    const int64_t peak = compiled.need.total_bytes();
    if (compiled.fits()) return peak;
    log_warning("the compiler needs {} for that, of {}", format_bytes(peak),
                format_bytes(compiled.available_bytes));
    const int64_t too_large = candidates[0].estimate.memory.on_device();
    std::erase_if(candidates, [&](const Candidate& one) {
      return one.estimate.memory.on_device() >= too_large;
    });
  }
  fail(
      "the compiler fits none of the best layouts; plan again with a lower memory_limit_bytes, or "
      "a larger slice");
}

class Printer {
 public:
  Printer(const plan::Setup& setup, const PlanFlags& flags, const Candidate& best, int64_t verified)
      : setup_(setup), flags_(flags), best_(best), verified_(verified) {}

  Json json(const Candidate& one) const {
    Json fields = report_json(one.run, setup_.hardware, one.estimate);
    Strings arguments = with_arguments(setup_.sources.arguments, one);
    std::erase_if(arguments, [](const std::string& argument) {
      const Key* key = find_key(to_lower(trim(split(argument, '=')[0])));
      return key != nullptr && key->is_secret();
    });
    fields["args"] = arguments;
    if (&one != &best_) fields["why"] = why_slower(one, best_);
    if (&one == &best_ && flags_.verify) fields["verified_peak_memory_bytes"] = verified_;
    if (flags_.tokens > 0) fields["days"] = days(one);
    if (flags_.chip_hour_price > 0) fields["cost"] = cost(one);
    return fields;
  }

  std::string text(const Candidate& one, size_t place) const {
    const plan::Estimate& estimate = one.estimate;
    std::string text = fmt::format(
        "\n{}. {} tokens/s; {} for {} tokens; MFU {:.1f}%; {} of {}", place,
        format_count(estimate.tokens_per_second), plan::format_seconds(estimate.seconds),
        format_count(one.run.tokens), 100 * estimate.mfu, format_bytes(estimate.memory.on_device()),
        format_bytes(estimate.capacity));
    if (&one == &best_ && flags_.verify)
      text += fmt::format(" (the compiler: {})", format_bytes(verified_));
    if (flags_.tokens > 0)
      text += fmt::format("\n   {:.2f} days for {} tokens", days(one), format_count(flags_.tokens));
    if (flags_.chip_hour_price > 0) text += fmt::format(", costing {:.2f}", cost(one));
    return fmt::format(
        "{}\n   {}\n   {}", text, join(one.arguments, " "),
        &one == &best_ ? bottleneck(one.run, estimate) : why_slower(one, best_) + '.');
  }

 private:
  double days(const Candidate& one) const {
    return flags_.tokens / one.estimate.tokens_per_second / kDay;
  }

  double cost(const Candidate& one) const {
    const double chips = static_cast<double>(one.run.devices()) /
                         (setup_.hardware.devices_per_chip * static_cast<double>(one.run.sharers));
    return days(one) * 24 * chips * flags_.chip_hour_price;
  }

  const plan::Setup& setup_;
  const PlanFlags& flags_;
  const Candidate& best_;
  int64_t verified_;
};

[[noreturn]] void explain_misfit(const plan::Setup& setup, const PlanFlags& flags,
                                 const Candidate& smallest) {
  if (flags.json) log_result("[]");
  const std::optional<std::string> slice = smallest_slice(setup, flags.global_batch_tokens);
  fail("no layout fits: the smallest needs {} on each device, of {}, with {}. {}",
       format_bytes(smallest.estimate.memory.on_device()), format_bytes(smallest.estimate.capacity),
       smallest.arguments.empty() ? "your settings" : join(smallest.arguments, " "),
       slice ? "The smallest slice on which one does is compile_topology=" + *slice
             : "No larger slice of these chips holds one either; use more slices or other chips, "
               "or fix fewer keys");
}

}  // namespace

int plan_command(const ConfigSources& sources, const PlanFlags& flags) {
  const plan::Setup setup(sources, flags.hardware);
  const std::vector<Candidate> tried = search_layouts(setup, flags.global_batch_tokens);
  if (!tried[0].estimate.fits()) explain_misfit(setup, flags, tried[0]);
  std::vector<Candidate> best = tried;
  std::erase_if(best, [](const Candidate& one) { return !one.estimate.fits(); });
  const int64_t verified = flags.verify ? verify(sources, best) : 0;
  best = distinct(std::move(best));
  best.erase(best.begin() + std::min(flags.count, std::ssize(best)), best.end());

  const Printer printer(setup, flags, best[0], verified);
  if (flags.json) {
    Json list = Json::array();
    for (const Candidate& one : best) list.push_back(printer.json(one));
    log_result("{}", dump_json(list));
    return 0;
  }
  log_result("The best of {} layouts of {} parameters on {} x {}. Add one's arguments to yours.",
             tried.size(), format_count(static_cast<double>(best[0].run.parameters)),
             best[0].run.devices(), setup.hardware.name);
  for (size_t index = 0; index < best.size(); ++index)
    log_result("{}", printer.text(best[index], index + 1));
  return 0;
}

}  // namespace weft
