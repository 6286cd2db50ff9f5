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
  ChartOptions options;
  bool is_noisy = false;  // The summary gives its median, and otherwise its last value.
};

constexpr const char* kEvaluationLoss = "eval/avg_loss";

constexpr std::array<Shown, 7> kShown = {
    {{"learning/loss", "Loss", {1, LogScale::kForWideRange}},
     {kEvaluationLoss, "Evaluation loss", {1, LogScale::kForWideRange, true}},
     {"learning/current_learning_rate", "Learning rate", {1, LogScale::kOffered}},
     {"learning/raw_grad_norm", "Gradient norm, before clipping", {1, LogScale::kForWideRange}},
     {"perf/per_device_tokens_per_sec", "Tokens/s on a device", {}, true},
     {"perf/mfu", "MFU, %", {100}, true},
     {"perf/per_device_memory_bytes", "Memory on a device, GiB", {1.0 / (1 << 30)}}}};

// A chart of DPO, ORPO or KTO, with a solid and a dashed line for each run.
struct RewardChart {
  struct Part {
    const char* tag;
    const char* name;
  };

  const char* title;
  std::array<Part, 2> parts;
  double scale = 1;
};

constexpr std::array<RewardChart, 5> kRewardCharts = {
    {{"Reward",
      {{{"learning/dpo_reward_chosen", "chosen"}, {"learning/dpo_reward_rejected", "rejected"}}}},
     {"Evaluation reward",
      {{{"eval/dpo_reward_chosen", "chosen"}, {"eval/dpo_reward_rejected", "rejected"}}}},
     {"Reward margin",
      {{{"learning/dpo_reward_margin", "training"}, {"eval/dpo_reward_margin", "evaluation"}}}},
     {"Reward accuracy, %",
      {{{"learning/dpo_reward_accuracy", "training"}, {"eval/dpo_reward_accuracy", "evaluation"}}},
      100},
     {"KL estimate", {{{"learning/kto_kl", "training"}, {"eval/kto_kl", "evaluation"}}}}}};

std::string reward_charts(const std::vector<NamedRun>& runs) {
  std::string html;
  for (const auto& [title, parts, scale] : kRewardCharts) {
    std::vector<Line> lines;
    bool has_dashes = false;
    for (size_t run = 0; run < runs.size(); ++run) {
      for (const bool is_dashed : {false, true}) {
        const auto& [tag, name] = parts[is_dashed ? 1 : 0];
        const Series& series = runs[run].history.series(tag);
        lines.push_back({runs[run].name + ", " + name, &series, run, is_dashed});
        has_dashes |= is_dashed && !series.steps.empty();
      }
    }
    const std::string note = has_dashes ? fmt::format("dashed: {}", parts[1].name) : "";
    html += chart(title, "step", lines, {.scale = scale, .note = note});
  }
  return html;
}

std::string best_evaluation(const History& history) {
  const Series& loss = history.series(kEvaluationLoss);
  const std::optional<size_t> best = lowest_point(loss);
  return best ? fmt::format("{} at step {}", short_number(loss.values[*best]), loss.steps[*best])
              : "";
}

std::string figure_of(const Series& series, const Shown& shown) {
  if (series.values.empty()) return "";
  if (!shown.is_noisy) return short_number(shown.options.scale * series.values.back());
  std::vector<float> values = series.values;
  std::erase_if(values, [](float value) { return std::isnan(value); });
  if (values.empty()) return "";
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return short_number(shown.options.scale * *middle) + " (median)";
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
  const auto add_figure = [&](const std::string& title, const Shown& shown) {
    add(title, [&](const History& history) { return figure_of(history.series(shown.tag), shown); });
  };
  for (const Shown& shown : kShown) {
    add_figure(shown.title, shown);
    if (shown.options.marks_lowest) add("Best evaluation loss", best_evaluation);
  }
  for (const auto& [title, parts, scale] : kRewardCharts) {
    for (const auto& [tag, name] : parts)
      add_figure(fmt::format("{} ({})", title, name), {tag, title, {scale}});
  }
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
  for (const RewardChart& rewards : kRewardCharts)
    prefixes.insert(prefixes.end(), {rewards.parts[0].tag, rewards.parts[1].tag});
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
    body += chart(shown.title, "step", lines, shown.options);
  }
  if (const std::string rewards = reward_charts(runs); !rewards.empty())
    body += "</div>\n<h2>Preferences</h2>\n<div class=\"charts\">\n" + rewards;
  body += "</div>\n" + section("So far", summary(runs));
  if (const std::vector<Strings> keys = differing_keys(runs); !keys.empty())
    body += section("Keys that differ", keys);
  return page(runs.size() == 1 ? names[0] : fmt::format("{} runs", runs.size()), body, runs.size());
}

}  // namespace weft::report
