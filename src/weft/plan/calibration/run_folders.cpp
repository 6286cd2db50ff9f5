#include "weft/plan/calibration/run_folders.h"

#include <algorithm>
#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/secrets.h"
#include "weft/base/threads.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/metrics/event_format.h"
#include "weft/plan/calibration/steady_steps.h"
#include "weft/plan/calibration/step_keys.h"

namespace weft::plan {
namespace {

// Never lists checkpoints or dumps, which in a bucket may be millions of objects.
class EventFolders {
 public:
  explicit EventFolders(const std::string& root) : root_(root) { visit(root, 0); }

  Strings found;
  Strings runs_without_events;

 private:
  void visit(const std::string& folder, int depth) {
    constexpr int kDeepest = 8;
    constexpr size_t kMaxEntries = 100'000;
    // A link may lead back to a folder above it.
    if (depth > kDeepest || !seen_.insert(canonical_path(folder)).second) return;
    const Strings names = list_directory(folder);
    if ((entries_ += names.size()) > kMaxEntries)
      fail("{} holds over {} files; name the runs' own folders", root_, kMaxEntries);
    if (std::ranges::any_of(
            names, [](const auto& name) { return name.starts_with(events::kFilePrefix); })) {
      found.push_back(folder);
      return;
    }
    const bool is_run = contains(names, "tensorboard") || contains(names, "checkpoints");
    const size_t before = found.size();
    for (const std::string& name : names) {
      if (is_run ? name == "tensorboard" || name.starts_with("trial.")
                 : !name.starts_with('.') && name != "xla_dump")
        visit(join_path(folder, name), depth + 1);
    }
    if (is_run && found.size() == before) runs_without_events.push_back(folder);
  }

  std::string root_;
  std::set<std::string> seen_;
  size_t entries_ = 0;
};

struct RunStart {
  std::string first_file;
  History history;
};

// Each process of a run begins a file with its settings, and may go on in further files.
std::vector<RunStart> starts_in(const std::string& folder) {
  std::vector<RunStart> starts;
  for (const std::string& file : event_files(folder)) {
    History part = read_events({&file, 1}, steady_step_tags());
    if (starts.empty() || part.texts.contains("run_name")) {
      starts.push_back({base_name(file), std::move(part)});
      continue;
    }
    for (const auto& [tag, series] : part.scalars) {
      Series& whole = starts.back().history.scalars[tag];
      for (size_t i = 0; i < series.steps.size(); ++i) whole.add(series.steps[i], series.values[i]);
    }
  }
  return starts;
}

// A run that lacks step_choices is taken to have chosen as Weft would today.
Strings arguments_of_start(const History& start) {
  std::map<std::string, std::string> shown = start.texts;
  if (!shown.contains("step_choices")) return step_arguments(shown, {});
  try {
    const Json choices = parse_json(shown.at("step_choices"));
    if (choices.at("version") != 1) fail("a newer Weft wrote it; use that one");
    shown["remat_policy"] = choices.at("remat_policy").get<std::string>();
    return step_arguments(shown, choices.at("set_keys").get<Strings>());
  } catch (const Json::exception&) {
    fail("its record of step_choices is damaged");
  }
}

RecordedRun described_run(const RunStart& start, const std::string& folder) {
  const History& history = start.history;
  const auto count = [&](const char* tag) {
    const int64_t value = parse_integer(history.text(tag)).value_or(0);
    if (value <= 0 || history.text("device_kind").empty()) {
      fail(
          "its events do not say what it ran on, as Weft's do; give another program's runs in a "
          "table of name, step_seconds and args");
    }
    return value;
  };
  RecordedRun run = {.parameters = count("num_model_parameters"),
                     .devices = history.text("devices"),
                     .device_kind = history.text("device_kind"),
                     .device_count = count("num_target_devices"),
                     .slices = count("num_slices"),
                     .processes = count("processes")};
  Measurement& measured = run.measured;
  measured = {.name = history.text("run_name"),
              .source = without_secrets(canonical_path(folder)),
              .arguments = arguments_of_start(history)};
  // A file's name holds the time at which it was begun, so a copy of the folder is the same run.
  // The runs of a sweep may begin together, but their first steps do not take the same time.
  const std::vector<float>& times = history.series("perf/step_time_seconds").values;
  measured.id = to_hex(checksum(
      fmt::format("{} {} {} {}", measured.name, start.first_file, run.parameters, times[0])));
  return run;
}

struct FolderReading {
  std::vector<RecordedRun> runs;
  Strings skipped;
};

FolderReading read_event_folder(const std::string& folder) {
  std::vector<std::pair<RecordedRun, SteadySteps>> forms;
  try {
    for (const RunStart& start : starts_in(folder)) {
      if (start.history.series("perf/step_time_seconds").steps.empty()) continue;
      const RecordedRun run = described_run(start, folder);
      auto same = std::ranges::find_if(forms, [&](const auto& form) {
        return form.first.devices == run.devices &&
               form.first.measured.arguments == run.measured.arguments;
      });
      if (same == forms.end()) same = forms.insert(same, {run, {}});
      same->second.add(start.history);
    }
    if (forms.empty()) fail("it has reported no step");
  } catch (const Error& error) {
    return {.skipped = {fmt::format("{}: {}", folder, error.what())}};
  }
  FolderReading reading;
  for (size_t index = 0; auto& [run, steps] : forms) {
    if (index++ > 0) run.measured.name += fmt::format("#{}", index);
    try {
      run.measured.seconds = steps.median();
      reading.runs.push_back(std::move(run));
    } catch (const Error& error) {
      reading.skipped.push_back(
          fmt::format("{} ({}): {}", excerpt(run.measured.name), folder, error.what()));
    }
  }
  return reading;
}

}  // namespace

std::vector<RecordedRun> read_run_folders(const std::string& folder) {
  const EventFolders folders(folder);
  if (folders.found.empty() && folders.runs_without_events.empty()) {
    fail(
        "{} holds no run's TensorBoard events; give the folder of a run that was trained with "
        "enable_tensorboard=true, or its base_output_directory",
        folder);
  }
  if (folders.found.size() > kMaxMeasuredRuns)
    fail("{} holds over {} runs; name fewer", folder, kMaxMeasuredRuns);
  for (const std::string& run : folders.runs_without_events) {
    log_warning(
        "skipped {}: it has no TensorBoard events, which hold the step times; if it was trained "
        "with a tensorboard_dir, give that",
        run);
  }
  std::vector<FolderReading> readings(folders.found.size());
  for_each_on_threads(std::ssize(readings), usable_cores(),
                      [&](int64_t i) { readings[i] = read_event_folder(folders.found[i]); });
  std::vector<RecordedRun> runs;
  for (FolderReading& reading : readings) {
    for (const std::string& reason : reading.skipped) log_warning("skipped {}", reason);
    std::ranges::move(reading.runs, std::back_inserter(runs));
  }
  return runs;
}

}  // namespace weft::plan
