#include "weft/bench/listing.h"

#include <re2/re2.h>

#include "weft/base/error.h"
#include "weft/io/csv.h"
#include "weft/plan/report.h"
#include "weft/report/html.h"

namespace weft::bench {
namespace {

bool passes(const Result& result, const Filter& filter) {
  const auto allows = [](const Strings& patterns, const std::string& name) {
    return patterns.empty() || matches_any(patterns, name);
  };
  const Json& row = result.row;
  return allows(filter.recipes, result.recipe) && allows(filter.cases, result.name) &&
         allows(filter.models, row.at("model_id")) &&
         allows(filter.hardware, row.at("hardware_id")) && filter.labels.allows(result.labels) &&
         row.value("start_time", "") >= filter.since &&
         !(filter.only_failed && result.is_success());
}

std::vector<Strings> cells_of(const std::vector<Listed>& listed) {
  std::vector<Strings> rows = {{"started", "recipe", "case", "owner", "tags", "result"}};
  for (const auto& [result, regression, is_newest] : listed) {
    rows.push_back(
        {result.row.value("start_time", ""), result.recipe, result.name, result.labels.owner,
         join(result.labels.tags, ","),
         describe(result) + (regression > 0 ? fmt::format("; REGRESSION, {:.1f}% slower than usual",
                                                          100 * regression)
                                            : "")});
  }
  // The tags and the owner take room only if there are some.
  for (const int column : {4, 3}) {
    if (std::all_of(rows.begin() + 1, rows.end(),
                    [&](const Strings& row) { return row[column].empty(); })) {
      for (Strings& row : rows) row.erase(row.begin() + column);
    }
  }
  return rows;
}

}  // namespace

std::string describe(const Result& result) {
  const Json& row = result.row;
  if (!result.is_success()) {
    std::string error = row.value("result_error", "");
    RE2::GlobalReplace(&error, "[\\s[:cntrl:]]+", " ");
    constexpr size_t kLongest = 240;
    return fmt::format("FAILED{}: {}", result.is_quarantined ? " (quarantined)" : "",
                       error.substr(0, kLongest));
  }
  if (!row.contains("metrics_step_time")) return "fits";
  std::string step = plan::format_seconds(row["metrics_step_time"]) + " a step";
  if (const auto interval = result.interval())
    step += fmt::format(" ({} to {})", plan::format_seconds(interval->first),
                        plan::format_seconds(interval->second));
  std::string text =
      fmt::format("{}{}, {} tokens/s on a device",
                  row.value("benchmark_type", "") == "train" ? "" : "estimated ", step,
                  plan::format_count(row.value("metrics_tokens_per_second", 0.0)));
  if (row.contains("metrics_mfu"))
    text += fmt::format(", MFU {:.1f}%", 100 * row.value("metrics_mfu", 0.0));
  return text;
}

std::vector<Listed> select(const Store& store, const Filter& filter) {
  if (!RE2::FullMatch(filter.since, R"((\d{4}-\d\d-\d\d(T[\d:]+Z?)?)?)"))
    fail("--since is '{}'; write a day in UTC, such as 2026-01-31", excerpt(filter.since));
  const std::vector<Result> results = store.results();
  const std::vector<double> changes = regressions(results);
  std::map<std::pair<std::string, std::string>, size_t> newest;
  for (size_t i = 0; i < results.size(); ++i) newest[{results[i].recipe, results[i].name}] = i;
  std::vector<Listed> listed;
  for (size_t i = 0; i < results.size(); ++i) {
    if (passes(results[i], filter))
      listed.push_back({results[i], changes[i], newest[{results[i].recipe, results[i].name}] == i});
  }
  return listed;
}

std::string as_table(const std::vector<Listed>& listed) {
  const std::vector<Strings> rows = cells_of(listed);
  std::vector<size_t> widths(rows[0].size());
  for (const Strings& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  Strings lines;
  for (Strings row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) row[i].resize(widths[i], ' ');
    lines.push_back(join(row, "  "));
  }
  return join(lines, "\n");
}

std::string as_csv(const Store& store, const std::vector<Listed>& listed) {
  Strings cells;
  for (const Column& column : columns()) cells.push_back(column.name);
  std::string text = join(cells, ",");
  for (const Listed& one : listed) {
    const Json row = store.whole_row(one.result.row.at("run_id"));
    for (size_t i = 0; i < cells.size(); ++i)
      cells[i] = csv_cell(row.value(columns()[i].name, Json()));
    text += '\n' + join(cells, ",");
  }
  return text;
}

std::string as_json(const Store& store, const std::vector<Listed>& listed) {
  Json rows = Json::array();
  for (const auto& [result, regression, is_newest] : listed) {
    rows.push_back(store.whole_row(result.row.at("run_id")));
    for (const Column& column : columns()) rows.back().emplace(column.name, nullptr);
    rows.back().update(
        {{"recipe", result.recipe}, {"case", result.name}, {"regression", regression}});
    rows.back().update(result.labels.to_json());
    const auto interval = result.interval();
    rows.back()["step_time_low_seconds"] = interval ? Json(interval->first) : Json();
    rows.back()["step_time_high_seconds"] = interval ? Json(interval->second) : Json();
  }
  return dump_json(rows);
}

std::string as_page(const std::vector<Listed>& listed) {
  constexpr size_t kUsualColour = 0;
  constexpr size_t kIntervalColour = 2;
  constexpr size_t kWarningColour = 7;
  constexpr size_t kMostRows = 500;
  struct Plotted {
    std::string title;
    Series times;
    Series lows;
    Series highs;
    std::vector<Series> regressions;
  };
  std::map<std::string, Plotted> plots;
  for (const auto& [result, regression, is_newest] : listed) {
    if (!result.row.contains("metrics_step_time")) continue;
    Plotted& plot = plots[series_key(result)];
    plot.title = fmt::format("{}, {}: seconds a step", result.recipe, result.name);
    const int64_t number = std::ssize(plot.times.steps) + 1;
    plot.times.add(number, result.row["metrics_step_time"]);
    if (const auto interval = result.interval()) {
      plot.lows.add(number, static_cast<float>(interval->first));
      plot.highs.add(number, static_cast<float>(interval->second));
    }
    if (regression > 0) plot.regressions.emplace_back().add(number, plot.times.values.back());
  }
  std::string body =
      "<p>Each chart is a case with one set of keys. Red marks a regression, and an estimate lies "
      "between the ends of its interval.</p><div class=\"charts\">\n";
  for (const auto& [key, plot] : plots) {
    std::vector<report::Line> lines = {{"step", &plot.times, kUsualColour}};
    if (!plot.lows.steps.empty())
      lines.insert(lines.end(), {{"low end", &plot.lows, kIntervalColour},
                                 {"high end", &plot.highs, kIntervalColour}});
    for (const Series& point : plot.regressions)
      lines.push_back({"regression", &point, kWarningColour});
    body += report::chart(plot.title, "run", lines);
  }
  const auto shown = static_cast<int64_t>(std::min(kMostRows, listed.size()));
  body += "</div><h2>Newest results</h2>\n" +
          report::table(cells_of({listed.rbegin(), listed.rbegin() + shown}));
  return report::page("Benchmark history", body, kWarningColour + 1);
}

}  // namespace weft::bench
