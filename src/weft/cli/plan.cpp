#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/config/key_table.h"
#include "weft/io/json.h"
#include "weft/plan/calibration/fitted_chips.h"
#include "weft/plan/ranking.h"
#include "weft/plan/report.h"
#include "weft/plan/search.h"
#include "weft/train/training_plan.h"

namespace weft {
namespace {

using plan::Candidate;
using plan::format_count;
using plan::format_seconds;
using plan::Room;

constexpr double kDay = 24 * 3600;

Strings with_arguments(Strings given, const Candidate& candidate) {
  given.insert(given.end(), candidate.arguments.begin(), candidate.arguments.end());
  return given;
}

plan::CompiledLayout compile_layout(ConfigSources sources, const Candidate& candidate) {
  log_info("compiling {}", join(candidate.arguments, " "));
  sources.arguments = with_arguments(sources.arguments, candidate);
  sources.arguments.emplace_back("log_config=false");
  const bool is_cpu = candidate.run.platform == "cpu";
  const JobSpec job = resolve_without_data(sources, is_cpu ? Job::kTrain : Job::kCompile);
  const Runtime runtime = open_runtime(job);
  const TrainingPlan compiled(StepPrograms(*job.step, runtime.backend().target(job.step->compile)),
                              runtime.backend(), runtime.available_bytes());
  return {compiled.need.total_bytes(), compiled.available_bytes, compiled.layers};
}

// Three figures are more than an estimate knows.
std::string rounded_amount(double amount) {
  return amount < 100 ? fmt::format("{:.3g}", amount) : format_count(amount);
}

// Of the device, or of the host if that is the fuller.
std::string memory_needed(const plan::Estimate& estimate) {
  const int64_t on_device = estimate.memory.on_device();
  if (estimate.fullness() > static_cast<double>(on_device) / static_cast<double>(estimate.capacity))
    return fmt::format("{} of the host's memory for each device, of {}",
                       format_bytes(estimate.memory[plan::Use::kHost]),
                       format_bytes(estimate.host_capacity));
  return fmt::format("{} on each device, of {}", format_bytes(on_device),
                     format_bytes(estimate.capacity));
}

class Printer {
 public:
  Printer(const plan::Setup& setup, const PlanFlags& flags, const std::vector<Candidate>& layouts)
      : setup_(setup), flags_(flags), layouts_(layouts) {
    for (size_t index = 0, leader = 0; index < layouts.size(); ++index) {
      if (!are_tied(layouts[index], layouts[leader])) leader = index;
      ranks_.push_back(leader + 1);
    }
  }

  Json json(size_t index) const {
    const Candidate& one = layouts_[index];
    Json fields = report_json(one.run, setup_.hardware, one.estimate);
    Strings arguments = with_arguments(setup_.sources.arguments, one);
    std::erase_if(arguments, [](const std::string& argument) {
      const Key* key = find_key(to_lower(trim(split(argument, '=')[0])));
      return key != nullptr && key->is_secret();
    });
    fields.update({{"args", arguments},
                   {"rank", ranks_[index]},
                   {"tied", std::ranges::count(ranks_, ranks_[index]) > 1},
                   {"resolution", one.standing.resolution},
                   {"extra_uncertainty", one.standing.extra_uncertainty},
                   {"inside_memory_margin", is_inside_margin(one)}});
    if (index > 0) fields["why"] = why_behind(one, layouts_[0]);
    if (const std::string note = unmeasured_note(one, index == 0); !note.empty())
      fields["note"] = note;
    if (one.verified_bytes > 0) fields["verified_peak_memory_bytes"] = one.verified_bytes;
    const auto add_range = [&](const std::string& name, double value) {
      const auto [low, high] = range_of(one, value);
      fields.update({{name, value}, {name + "_low", low}, {name + "_high", high}});
    };
    if (flags_.tokens > 0) add_range("days", days(one));
    if (flags_.chip_hour_price > 0) add_range("cost", cost(one));
    return fields;
  }

  std::string heading(size_t tried) const {
    const Candidate& first = layouts_[0];
    std::string text = fmt::format(
        "The best of {} layouts of {} parameters on {} x {}. Add one's arguments to yours.", tried,
        format_count(static_cast<double>(first.run.parameters)), first.run.devices(),
        setup_.hardware.name);
    if (std::ranges::adjacent_find(ranks_) != ranks_.end())
      text += fmt::format(
          "\nLayouts within {:.1f}% of each other are tied. Of those, the measured kind comes "
          "first, and then the simpler.",
          100 * first.standing.resolution);
    Strings shared = first.estimate.interval.unmeasured;
    std::erase_if(shared, [&](const std::string& trait) {
      return contains(first.standing.unmeasured, trait);
    });
    if (!shared.empty())
      text += fmt::format("\nNo measured run is like any of them in this: {}.", join(shared, ", "));
    return text;
  }

  std::string text(size_t index) const {
    const Candidate& one = layouts_[index];
    const plan::Estimate& estimate = one.estimate;
    Strings lines = {
        fmt::format("\n{}. {}{} tokens/s; {} ({} to {}) for {} tokens; MFU {:.1f}%; {}", index + 1,
                    ranks_[index] <= index ? fmt::format("(tied with {}) ", ranks_[index]) : "",
                    format_count(estimate.tokens_per_second), format_seconds(estimate.seconds),
                    format_seconds(estimate.interval.low_seconds),
                    format_seconds(estimate.interval.high_seconds), format_count(one.run.tokens),
                    100 * estimate.mfu, memory(one))};
    if (flags_.tokens > 0)
      lines.push_back(fmt::format("{} tokens take {}", format_count(flags_.tokens),
                                  amount(one, days(one), " days")));
    if (flags_.chip_hour_price > 0) lines.back() += ", and cost " + amount(one, cost(one), "");
    lines.push_back(one.arguments.empty() ? "(your settings)" : join(one.arguments, " "));
    lines.push_back(index == 0 ? bottleneck(one.run, estimate)
                               : why_behind(one, layouts_[0]) + '.');
    if (const std::string note = unmeasured_note(one, index == 0); !note.empty())
      lines.push_back(note);
    return join(lines, "\n   ");
  }

 private:
  bool is_inside_margin(const Candidate& one) const {
    return one.estimate.fullness() > 1 - flags_.memory_margin_percent / 100;
  }

  std::string memory(const Candidate& one) const {
    const plan::Estimate& estimate = one.estimate;
    std::string text = fmt::format("{} of {}", format_bytes(estimate.memory.on_device()),
                                   format_bytes(estimate.capacity));
    if (one.verified_bytes > 0)
      text += fmt::format(" (the compiler: {})", format_bytes(one.verified_bytes));
    if (const int64_t on_host = estimate.memory[plan::Use::kHost]; on_host > 0)
      text += fmt::format(", and {} on the host", format_bytes(on_host));
    if (!is_inside_margin(one)) return text;
    return text + (one.standing.room == Room::kToSpare ? "; inside the margin, but verified"
                                                       : "; INSIDE THE MARGIN");
  }

  // For a value that grows with the step's time.
  static std::pair<double, double> range_of(const Candidate& one, double value) {
    const double scale = value / one.estimate.seconds;
    return {scale * one.estimate.interval.low_seconds, scale * one.estimate.interval.high_seconds};
  }

  static std::string amount(const Candidate& one, double value, const char* unit) {
    const auto [low, high] = range_of(one, value);
    return fmt::format("{}{} ({} to {})", rounded_amount(value), unit, rounded_amount(low),
                       rounded_amount(high));
  }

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
  const std::vector<Candidate>& layouts_;
  std::vector<size_t> ranks_;  // The place, from 1, of the first of those that each is tied with.
};

std::string advice_on_slices(const plan::Setup& setup, const PlanFlags& flags) {
  const double percent = flags.memory_margin_percent;
  const std::optional<std::string> slice =
      smallest_slice(setup, flags.global_batch_tokens, percent / 100);
  const std::string spare = percent > 0 ? fmt::format(" with {:g}% to spare", percent) : "";
  return slice ? fmt::format("The smallest slice on which one fits{} is compile_topology={}", spare,
                             *slice)
               : fmt::format(
                     "No larger slice of these chips holds one{}; use more slices or other chips, "
                     "or fix fewer keys",
                     spare);
}

void report_on_margin(const plan::Setup& setup, const PlanFlags& flags,
                      const plan::Shortlist& shortlist) {
  const Candidate& first = shortlist.layouts[0];
  if (first.standing.room == Room::kInsideMargin)
    log_warning(
        "no layout leaves {:g}% of the memory free, so these may not fit: the first needs {}. {}{}",
        flags.memory_margin_percent, memory_needed(first.estimate),
        flags.verify ? "" : "--verify asks the compiler. ", advice_on_slices(setup, flags));
  if (const std::optional<Candidate>& rival = shortlist.faster_inside_margin)
    log_info(
        "a layout inside the {:g}% margin of memory may be {:.0f}% faster; --verify takes it if "
        "the compiler fits it",
        flags.memory_margin_percent,
        100 * (rival->estimate.tokens_per_second / first.estimate.tokens_per_second - 1));
}

}  // namespace

int plan_command(const ConfigSources& sources, const PlanFlags& flags) {
  const plan::Setup setup = plan::calibrated_setup(sources, flags.hardware);
  plan::ShortlistOptions options = {flags.count, flags.memory_margin_percent / 100};
  options.refine = [&](const std::vector<Candidate*>& rough) {
    refine_layouts(setup, rough, options.margin);
  };
  if (flags.verify)
    options.compile = [&](const Candidate& one) { return compile_layout(sources, one); };
  const std::vector<Candidate> tried =
      search_layouts(setup, flags.global_batch_tokens, options.margin);
  const plan::Shortlist shortlist = shortlist_of(tried, options);

  if (const Candidate& smallest = shortlist.layouts[0]; smallest.standing.room == Room::kNone) {
    if (flags.json) log_result("[]");
    fail("no layout fits: the smallest needs {}, with {}. {}", memory_needed(smallest.estimate),
         smallest.arguments.empty() ? "your settings" : join(smallest.arguments, " "),
         advice_on_slices(setup, flags));
  }
  const Printer printer(setup, flags, shortlist.layouts);
  if (flags.json) {
    Json list = Json::array();
    for (size_t index = 0; index < shortlist.layouts.size(); ++index)
      list.push_back(printer.json(index));
    log_result("{}", dump_json(list));
  } else {
    log_result("{}", printer.heading(tried.size()));
    for (size_t index = 0; index < shortlist.layouts.size(); ++index)
      log_result("{}", printer.text(index));
  }
  report_on_margin(setup, flags, shortlist);
  return 0;
}

}  // namespace weft
