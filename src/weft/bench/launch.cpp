#include "weft/bench/launch.h"

#include <fmt/format.h>

#include <algorithm>

#include "weft/base/checksum.h"
#include "weft/base/environment.h"
#include "weft/config/load.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/yaml.h"

namespace weft::bench {
namespace {

TextMap device_keys(const Recipe& recipe, const Case& own) {
  if (!own.machines) return {};
  const std::string slices = std::to_string(own.slices);
  if (own.machines->is_cpu()) {
    const int64_t in_a_process =
        recipe.launcher == "local" ? own.machines->devices * own.slices : 1;
    return {{"hardware", "cpu"},
            {"cpu_device_count", std::to_string(in_a_process)},
            {"num_slices", slices}};
  }
  // A machine that lacks the plugin would otherwise be timed on its processors.
  if (recipe.trains()) return {{"hardware", own.machines->torus.empty() ? "gpu" : "tpu"}};
  return {{"compile_topology", own.topology}, {"compile_topology_num_slices", slices}};
}

Strings srun_words(const Recipe& recipe, const Case& own) {
  const auto has_argument = [&](const Strings& starts) {
    return std::ranges::any_of(recipe.launcher_args, [&](const std::string& argument) {
      return std::ranges::any_of(
          starts, [&](const std::string& start) { return argument.starts_with(start); });
    });
  };
  const Machines& slice = own.machines.value();
  const int64_t hosts = slice.hosts * own.slices;
  const bool is_allocated = environment_variable("SLURM_JOB_ID").has_value();
  const bool counts_tasks =
      is_allocated || has_argument({"--nodes", "-N", "--ntasks-per-", "--cpus-per-", "-c"});
  Strings words = {"srun", "--kill-on-bad-exit=1", "--job-name=" + own.name};
  // --exclusive implies --exact, which leaves each task one core if --ntasks is given too. Without
  // that, a node's one task gets all of its cores, as any step within an allocation does.
  if (counts_tasks) words.push_back(fmt::format("--ntasks={}", hosts));
  if (!counts_tasks || !slice.is_cpu()) words.push_back(fmt::format("--nodes={}", hosts));
  if (!is_allocated && !has_argument({"--oversubscribe", "-s"})) words.emplace_back("--exclusive");
  if (!slice.is_cpu() && slice.torus.empty() && !has_argument({"--gres", "--gpus", "-G"}))
    words.push_back(fmt::format("--gpus-per-node={}", slice.chips / slice.hosts));
  return words;
}

Strings launcher_words(const Recipe& recipe, const Case& own) {
  if (recipe.launcher == "local" || !own.machines) return {};
  const std::string processes = std::to_string(own.machines->hosts * own.slices);
  Strings words;
  if (recipe.launcher == "mpirun") {
    words = {"mpirun", "-n", processes, "--bind-to", "none"};
    if (!own.machines->is_cpu()) words.insert(words.end(), {"--map-by", "ppr:1:node"});
    for (const auto& [name, value] : recipe.environment) words.insert(words.end(), {"-x", name});
  } else {
    words = srun_words(recipe, own);
  }
  words.insert(words.end(), recipe.launcher_args.begin(), recipe.launcher_args.end());
  return words;
}

bool names_data(const Config& config) {
  return std::ranges::any_of(Strings{"dataset_type", "dataset_path", "dataset_name", "hf_path",
                                     "hf_train_files", "hf_eval_files", "grain_train_files",
                                     "grain_eval_files", "grain_train_mixture_config_path"},
                             [&](const std::string& key) {
                               return config.is_set(key) && !config.is_null(key) &&
                                      !config.text(key).empty();
                             });
}

}  // namespace

std::string Launch::run_folder() const { return join_path(runs, own.name); }

std::string Launch::log(const std::string& stage) const {
  return join_path(logs, fmt::format("{}.{}.log", own.name, stage));
}

Strings Launch::arguments(const std::string& stage) const {
  TextMap keys = {{"run_name", own.name}, {"base_output_directory", runs}};
  const bool is_dumped = recipe.stages.size() > 1;
  const std::string dump = join_path(run_folder(), "xla_dump");
  Strings words;
  if (is_dumped && stage == "simulate") {
    words.push_back(dump);
  } else {
    if (!own.config.empty()) words.push_back(own.config);
    if (stage == "train") keys["enable_tensorboard"] = "true";
    if (is_dumped) {
      keys.insert({{"dump_hlo", "true"},
                   {"dump_hlo_gcs_dir", dump},
                   {"dump_hlo_local_dir", is_remote(dump) ? join_path(logs, own.name) : dump}});
    }
    keys.insert(own.keys.begin(), own.keys.end());
    keys.merge(device_keys(recipe, own));
  }
  for (const auto& [name, value] : keys) words.push_back(name + '=' + value);
  // A benchmark measures speed, for which random tokens will do.
  if (stage == "train" && !names_data(preview_config({words, environment()})))
    words.emplace_back("dataset_type=synthetic");
  return words;
}

Strings Launch::environment() const {
  Strings variables = process_environment();
  for (const auto& [name, value] : recipe.environment) variables.push_back(name + '=' + value);
  return variables;
}

Command Launch::command(const std::string& stage) const {
  Command command = {launcher_words(recipe, own), recipe.environment, recipe.launcher != "local"};
  command.words.insert(command.words.end(), {canonical_path("/proc/self/exe"), stage});
  for (const std::string& argument : arguments(stage)) command.words.push_back(argument);
  if (stage != "train") command.words.emplace_back("--json");
  if (stage != "simulate") return command;
  for (const auto& [name, text] : own.labels.texts())
    command.words.insert(command.words.end(), {"--dimension", name + '=' + text});
  return command;
}

std::string Launch::fingerprint() const {
  const std::string file = own.config.empty() ? "" : read_file(own.config, kMaxConfigBytes);
  return to_hex(checksum(dump_json(Json::array({own.name, own.keys, file, join(recipe.stages, ","),
                                                recipe.launcher, recipe.shown_environment()}))));
}

}  // namespace weft::bench
