#include "weft/metrics/destinations.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/lines.h"
#include "weft/io/paths.h"
#include "weft/metrics/history.h"

namespace weft {
namespace {

bool is_trial_of_saved_run(const Config& config) {
  return !config.flag("enable_checkpointing") &&
         std::ranges::any_of(
             list_directory(config.text("checkpoint_dir")),
             [](const std::string& name) { return parse_integer(name).has_value(); });
}

}  // namespace

std::string run_of_metrics_file(const std::string& path) {
  if (path.empty() || path.starts_with("/dev/") || !is_file(path)) return "";
  std::string run;
  bool was_torn = false;
  try {
    for_each_line(path, [&](const Line& line) {
      if (trim(line.text).empty()) return true;
      const Json values = parse_metrics_line(line.text);
      const bool has_metric = line.text.find("\"learning/") != std::string_view::npos ||
                              line.text.find("\"eval/") != std::string_view::npos;
      // A kill or a full disk may have cut the last line short.
      const bool is_torn =
          values.is_discarded() && line.text.starts_with('{') && (has_metric || !run.empty());
      if (was_torn || !(is_torn || (has_metric && values.contains("step"))))
        fail("line {} is not one of metrics", line.number);
      was_torn = is_torn;
      if (values.contains("run_name") && values["run_name"].is_string()) run = values["run_name"];
      return true;
    });
  } catch (const Error& error) {
    fail("metrics_file={} would replace a file that holds something else ({}); name a new file",
         path, error.what());
  }
  return run;
}

Destinations Destinations::of(const Config& config) {
  const std::string& name = config.text("run_name");
  const std::string folder = join_path(config.text("base_output_directory"), name);
  const std::string leaf = name.starts_with('/') || contains(split(name, '/'), "..") ? "run" : name;
  const std::string& file = config.text("metrics_file");
  const bool is_own_file = run_of_metrics_file(file) == name;
  if (!is_trial_of_saved_run(config)) {
    return {file, config.text("metrics_dir"), join_path(config.text("tensorboard_dir"), leaf),
            join_path(folder, "config.yml")};
  }
  const std::string trial = free_name_beside(join_path(folder, "trial"));
  log_info("{} has checkpoints and this trial saves none, so its metrics go to {}", folder, trial);
  return {is_own_file ? join_path(trial, base_name(file)) : file, join_path(trial, "metrics"),
          join_path(join_path(trial, "tensorboard"), leaf), join_path(trial, "config.yml")};
}

std::string free_name_beside(const std::string& path) {
  for (int64_t number = 1;; ++number) {
    if (std::string name = fmt::format("{}.{}", path, number); !path_exists(name)) return name;
  }
}

void set_aside(const std::string& path) {
  const std::string kept = free_name_beside(path);
  copy_file(path, kept);
  log_info("what {} held is kept as {}", path, kept);
}

}  // namespace weft
