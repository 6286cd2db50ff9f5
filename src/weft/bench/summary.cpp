#include "weft/bench/summary.h"

#include <pwd.h>
#include <unistd.h>

#include <fmt/chrono.h>
#include <numeric>
#include <random>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/bench/store.h"
#include "weft/config/key_table.h"
#include "weft/config/load.h"
#include "weft/plan/calibration/steady_steps.h"
#include "weft/plan/statistics.h"

namespace weft::bench {
namespace {

constexpr int64_t kWarmUpSteps = 10;

// Steps that count, out of those with a time.
std::function<bool(int64_t)> timed_steps(const History& history,
                                         const std::vector<int64_t>& steps) {
  const ProfiledSteps profiled = plan::profiled_in(history, steps[0]);
  const int64_t count = std::ssize(steps);
  const int64_t first = steps[count > kWarmUpSteps ? kWarmUpSteps : count > 1 ? 1 : 0];
  const auto is_clean = [=](int64_t step) { return step >= first && !profiled.includes(step); };
  if (std::ranges::any_of(steps, is_clean)) return is_clean;
  return [=](int64_t step) { return step >= first; };
}

// As the run reported them, or failing that as they resolve here, or else as they were given.
TextMap resolved_keys(const Launch& launch, const Outcome& outcome) {
  if (!outcome.history.texts.empty()) return outcome.history.texts;
  ConfigSources sources = {launch.arguments(launch.recipe.stages[0]), launch.environment()};
  if (const auto& machines = launch.own.machines; machines && launch.recipe.launcher != "local") {
    (machines->is_cpu() ? sources.processes : sources.accelerators) =
        machines->devices * launch.own.slices;
    sources.slices = launch.own.slices;
  }
  try {
    const Config config = load_config(sources);
    TextMap keys;
    for (const Key& key : all_keys()) keys[key.name] = config.display(key.name);
    return keys;
  } catch (const Error&) {
    return launch.own.keys;
  }
}

std::string framework_column(TextMap keys) {
  std::erase_if(keys, [](const auto& entry) {
    const Key* key = find_key(entry.first);
    return key == nullptr || key->kind != KeyKind::kSupported || key->is_secret();
  });
  return dump_json({{"config", keys}});
}

Json workload_columns(TextMap keys) {
  Json row = {{"configs_framework", framework_column(keys)}};
  for (const auto& [column, key] : TextMap{{"workload_gbs", "global_batch_size_to_train_on"},
                                           {"workload_mbs", "micro_batch_size_to_train_on"},
                                           {"workload_sequence_length", "max_target_length"},
                                           {"hardware_num_chips", "num_target_devices"},
                                           {"hardware_num_nodes", "processes"},
                                           {"max_steps", "steps"},
                                           {"max_epochs", "num_epoch"}}) {
    if (const std::optional<int64_t> number = parse_integer(keys[key])) row[column] = *number;
  }
  for (const auto& [column, key] : TextMap{{"workload_precision", "dtype"},
                                           {"workload_optimizer", "opt_type"},
                                           {"hardware_id", "device_kind"},
                                           {"configs_dataset", "dataset_type"}}) {
    if (!keys[key].empty()) row[column] = keys[key];
  }
  if (keys["enable_checkpointing"] == "true") {
    row["checkpointing_async"] = keys["async_checkpointing"] == "true";
    row["checkpointing_interval_every_n_steps"] =
        parse_integer(keys["checkpoint_period"]).value_or(0);
  }
  if (!keys["profiler"].empty()) row["logs_profile"] = keys["tensorboard_dir"];
  return row;
}

// The rest of the environment may hold secrets.
Json environment_columns(TextMap variables) {
  Strings flags;
  for (const char* name : {"XLA_FLAGS", "LIBTPU_INIT_ARGS"}) {
    if (const auto value = environment_variable(name)) variables.try_emplace(name, *value);
    if (variables.contains(name)) flags.push_back(variables[name]);
  }
  return {{"configs_env", dump_json({{"env_vars", variables}})},
          {"configs_xla_flags", join(flags, " ")}};
}

Json figures_of(const Outcome& outcome) {
  Json figures = outcome.error.empty() ? training_figures(outcome.history) : Json::object();
  if (!outcome.answers.empty()) figures["metrics_other"] = dump_json(outcome.answers);
  if (!outcome.error.empty() || !outcome.answers.contains("simulate")) return figures;
  const Json& estimate = outcome.answers.at("simulate");
  figures["metrics_step_time"] = estimate.at("step_time_seconds");
  figures["metrics_mfu"] = estimate.at("mfu");
  figures["metrics_tokens_per_second"] =
      estimate.at("tokens_per_second").get<double>() / estimate.at("devices").get<double>();
  return figures;
}

std::string user_name() {
  passwd entry = {};
  passwd* found = nullptr;
  std::array<char, 4096> room = {};
  getpwuid_r(getuid(), &entry, room.data(), room.size(), &found);
  return environment_variable("USER").value_or(found == nullptr ? "" : found->pw_name);
}

std::string timestamp(std::time_t time) { return fmt::format("{:%FT%TZ}", fmt::gmtime(time)); }

}  // namespace

Json training_figures(const History& history) {
  const Series& times = history.series("perf/step_time_seconds");
  if (times.steps.empty()) return Json::object();
  const auto is_timed = timed_steps(history, times.steps);
  const auto timed = [&](const Series& series) {
    std::vector<double> values;
    for (size_t i = 0; i < series.steps.size(); ++i) {
      if (is_timed(series.steps[i])) values.push_back(series.values[i]);
    }
    return values;
  };
  Json figures = {
      {"metrics_step_time", plan::median(timed(times))},
      {"metrics_e2e_time", std::accumulate(times.values.begin(), times.values.end(), 0.0)},
      {"metrics_num_steps", times.steps.size()}};
  for (const auto& [column, tag] :
       TextMap{{"metrics_tokens_per_second", "perf/per_device_tokens_per_sec"},
               {"metrics_tflops_per_second", "perf/per_device_tflops_per_sec"},
               {"metrics_mfu", "perf/mfu"}}) {
    if (const std::vector<double> values = timed(history.series(tag)); !values.empty())
      figures[column] = plan::mean(values);
  }
  Json other = {{"timed_steps", timed(times).size()},
                {"step_time_spread", plan::relative_spread(timed(times))}};
  for (const auto& [name, tag] : TextMap{{"loss", "learning/loss"},
                                         {"goodput", "goodput/share"},
                                         {"memory_bytes", "perf/per_device_memory_bytes"}}) {
    if (const Series& series = history.series(tag); !series.values.empty())
      other[name] = series.values.back();
  }
  figures["metrics_other"] = dump_json(other);
  return figures;
}

Json summary_row(const Launch& launch, const Outcome& outcome, const std::string& experiment) {
  const Case& own = launch.own;
  const std::string now = timestamp(std::time(nullptr));
  Json other = {
      {"recipe", launch.recipe.name}, {"case", own.name}, {"quarantined", own.is_quarantined}};
  other.update(own.labels.to_json());
  Json row = {{"run_id", "run-" + random_digits(32)},
              {"experiment_id", experiment},
              {"model_id", own.model},
              {"software_id", "weft"},
              {"hardware_id", "unknown"},
              {"hardware_num_chips", 0},
              {"hardware_num_slices", own.slices},
              {"result_success", outcome.error.empty()},
              {"update_person_ldap", user_name()},
              {"reviewer_ldap", ""},
              {"run_source", "automation"},
              {"run_type", "perf_optimization"},
              {"run_release_status", "local"},
              {"is_run_externally_visible", false},
              {"benchmark_type", launch.recipe.stages.back()},
              {"workload_type", "training"},
              {"workload_manager", launch.recipe.launcher},
              {"configs_container_version", "weft " WEFT_VERSION},
              {"configs_other", dump_json(other)},
              {"logs_artifact_directory", launch.run_folder()},
              {"start_time", timestamp(outcome.start)},
              {"end_time", now},
              {"update_timestamp", now}};
  row.update(workload_columns(resolved_keys(launch, outcome)));
  row.update(environment_columns(launch.recipe.shown_environment()));
  row.update(figures_of(outcome));
  if (!outcome.error.empty()) row["result_error"] = outcome.error;
  if (launch.recipe.launcher == "jobset")
    row["configs_container_version"] = launch.recipe.jobset.at("image");
  if (own.machines) {
    row.update({{"hardware_id", own.machines->chip},
                {"hardware_topology", own.topology},
                {"hardware_num_chips", own.machines->chips * own.slices}});
    if (!own.machines->is_cpu()) row["hardware_num_nodes"] = own.machines->hosts * own.slices;
  }
  mask_secrets(row);
  return Json::parse(dump_json(row));  // A log's bytes need not be UTF-8.
}

std::string random_digits(size_t count) {
  std::random_device random;
  std::string digits;
  while (digits.size() < count) digits += fmt::format("{:08x}", random());
  return digits.substr(0, count);
}

}  // namespace weft::bench
