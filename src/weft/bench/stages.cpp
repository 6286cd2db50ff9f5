#include <cstring>

#include "weft/base/error.h"
#include "weft/bench/launch.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/plan/hardware_peaks.h"

namespace weft::bench {
namespace {

// Weft's own message, or else the last words.
std::string reason_in(const std::string& log) {
  constexpr size_t kLongest = 2000;
  const std::string text = '\n' + log;
  const size_t at = text.rfind("\nerror: ");
  return std::string(trim(at == std::string::npos
                              ? text.substr(text.size() - std::min(kLongest, text.size()))
                              : text.substr(at + std::strlen("\nerror: "), kLongest)));
}

std::string describe(const Exit& exit, const std::string& log, double timeout_seconds) {
  if (exit.kind == Exit::Kind::kTimedOut)
    return "timed out after " + format_duration(timeout_seconds);
  if (exit.kind == Exit::Kind::kKilled) return fmt::format("was killed by signal {}", exit.number);
  return fmt::format("failed with status {}: {}", exit.number, reason_in(log));
}

Json answer_in(const std::string& log) {
  Json answer;
  for (const std::string& line : split(log, '\n')) {
    Json parsed = parse_json_or_null(line);
    if (parsed.contains("fits")) answer = std::move(parsed);
  }
  return answer;
}

// Figures from other devices would be recorded under the wrong name.
void require_topology(const Launch& launch, const History& history) {
  if (!launch.own.machines) return;
  const Machines& wanted = *launch.own.machines;
  const std::string kind = history.text("device_kind");
  const std::string chip = kind == "cpu" ? kind : plan::chip_of_kind(kind);
  if ((!chip.empty() && chip != wanted.chip) ||
      parse_integer(history.text("num_target_devices")) != wanted.devices * launch.own.slices)
    fail("it ran on {}, which is not {} of {}", history.text("devices"), launch.own.slices,
         launch.own.topology);
}

}  // namespace

std::optional<Outcome> run_stages(const Launch& launch) {
  const Recipe& recipe = launch.recipe;
  Outcome outcome;
  try {
    if (recipe.launcher != "jobset") remove_tree(launch.run_folder());
    for (const std::string& stage : recipe.stages) {
      write_file(launch.log(stage), "");
      const Exit exit =
          recipe.launcher == "jobset"
              ? run_jobset(launch)
              : run_child(launch.command(stage), launch.log(stage), recipe.timeout_seconds);
      if (exit.kind == Exit::Kind::kInterrupted) return std::nullopt;
      const std::string log = end_of_log(launch.log(stage));
      if (Json answer = answer_in(log); !answer.is_null())
        outcome.answers[stage] = std::move(answer);
      if (!exit.is_success()) fail("{} {}", stage, describe(exit, log, recipe.timeout_seconds));
      if (stage != "train" &&
          !(outcome.answers.contains(stage) && outcome.answers[stage]["fits"] == true))
        fail("{} found that it does not fit", stage);
    }
    if (recipe.trains()) {
      outcome.history =
          read_history(launch.run_folder(), {"perf/", "learning/loss", "goodput/share"});
      if (outcome.history.series("learning/loss").steps.empty()) fail("train took no step");
      require_topology(launch, outcome.history);
    }
  } catch (const Error& error) {
    outcome.error = error.what();
  }
  return outcome;
}

}  // namespace weft::bench
