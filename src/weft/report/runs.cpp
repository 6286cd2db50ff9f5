#include "weft/report/runs.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "weft/base/threads.h"
#include "weft/config/key_table.h"
#include "weft/io/paths.h"
#include "weft/metrics/goodput.h"
#include "weft/report/html.h"

namespace weft::report {
namespace {

struct Shown {
  const char* tag;
  const char* title;
  double scale = 1;
  bool is_noisy = false;  // The summary gives its median, and otherwise its last value.
};

constexpr std::array<Shown, 7> kShown = {
    {{"learning/loss", "Loss"},
     {"eval/avg_loss", "Evaluation loss"},
     {"learning/current_learning_rate", "Learning rate"},
     {"learning/raw_grad_norm", "Gradient norm, before clipping"},
     {"perf/per_device_tokens_per_sec", "Tokens/s on a device", 1, true},
     {"perf/mfu", "MFU, %", 100, true},
     {"perf/per_device_memory_bytes", "Memory on a device, GiB", 1.0 / (1 << 30)}}};

std::string figure_of(const Series& series, const Shown& shown) {
  if (series.values.empty()) return "";
  if (!shown.is_noisy) return short_number(shown.scale * series.values.back());
  std::vector<float> values = series.values;
  std::erase_if(values, [](float value) { return std::isnan(value); });
  if (values.empty()) return "";
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return short_number(shown.scale * *middle) + " (median)";
}

std::vector<Strings> summary(const std::vector<NamedRun>& runs) {
  std::vector<Strings> rows;
  const auto add = [&](const std::string& title, const auto& cell) {
    Strings row = {title};
    for (const NamedRun& run : runs) row.push_back(cell(run.history));
    if (std::count(row.begin(), row.end(), "") < std::ssize(runs)) rows.push_back(std::move(row));
  };
  add("Steps", [](const History& history) {
    const Series& loss = history.series(kShown[0].tag);
    const std::string planned = history.text("steps");
    return std::to_string(loss.steps.empty() ? 0 : loss.steps.back() + 1) +
           (planned.empty() ? "" : " of " + planned);
  });
  for (const Shown& shown : kShown)
    add(shown.title,
        [&](const History& history) { return figure_of(history.series(shown.tag), shown); });
  add("Goodput", [](const History& history) {
    const Goodput goodput = goodput_of(history, std::numeric_limits<int64_t>::max());
    return goodput.total() > 0 ? goodput.to_string() : "";
  });
  add("Parameters", [](const History& history) { return history.text("num_model_parameters"); });
  add("Devices", [](const History& history) { return history.text("devices"); });
  return rows;
}

}  // namespace

std::vector<NamedRun> read_runs(const Strings& paths, const Strings& prefixes) {
  std::vector<NamedRun> runs(paths.size());
  for_each_on_threads(std::ssize(paths), usable_cores(), [&](int64_t i) {
    runs[i].history = read_history(expand_home(paths[i]), prefixes);
  });
  for (size_t i = 0; i < runs.size(); ++i) {
    const std::string name = runs[i].history.text("run_name");
    const auto is_namesake = [&](const NamedRun& run) {
      return run.history.text("run_name") == name;
    };
    runs[i].name = name.empty() || std::ranges::count_if(runs, is_namesake) > 1 ? paths[i] : name;
  }
  return runs;
}

// MaxText writes True where Weft writes true. A key that a run does not record is passed over.
std::vector<Strings> differing_keys(const std::vector<NamedRun>& runs) {
  std::vector<Strings> rows;
  for (const Key& key : all_keys()) {
    if (key.kind == KeyKind::kDerived || key.name == "run_name") continue;
    Strings row = {key.name};
    Strings seen;
    for (const NamedRun& run : runs) {
      const std::string value = run.history.text(key.name);
      const std::string plain = value == "True" || value == "False" ? to_lower(value) : value;
      if (run.history.texts.contains(key.name) && !contains(seen, plain)) seen.push_back(plain);
      row.push_back(key.is_secret() ? "<hidden>" : value);
    }
    if (seen.size() > 1) rows.push_back(std::move(row));
  }
  return rows;
}

std::string runs_page(const Strings& paths) {
  Strings prefixes = {"goodput/", "perf/step_time_seconds"};
  for (const Shown& shown : kShown) prefixes.emplace_back(shown.tag);
  const std::vector<NamedRun> runs = read_runs(paths, prefixes);
  Strings names;
  for (const NamedRun& run : runs) names.push_back(run.name);
  const auto section = [&](const std::string& title, std::vector<Strings> rows) {
    rows.insert(rows.begin(), names);
    rows[0].insert(rows[0].begin(), "");
    return "<h2>" + title + "</h2>\n" + table(rows);
  };

  std::string body = (runs.size() > 1 ? legend(names) : "") + "<div class=\"charts\">\n";
  for (const Shown& shown : kShown) {
    std::vector<Line> lines;
    lines.reserve(runs.size());
    for (const NamedRun& run : runs)
      lines.push_back({run.name, &run.history.series(shown.tag), lines.size()});
    body += chart(shown.title, "step", lines, shown.scale);
  }
  body += "</div>\n" + section("So far", summary(runs));
  if (const std::vector<Strings> keys = differing_keys(runs); !keys.empty())
    body += section("Keys that differ", keys);
  return page(runs.size() == 1 ? names[0] : fmt::format("{} runs", runs.size()), body, runs.size());
}

}  // namespace weft::report
