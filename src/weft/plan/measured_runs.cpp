#include <cmath>

#include "weft/base/error.h"
#include "weft/io/lines.h"
#include "weft/plan/fit.h"
#include "weft/plan/simulation.h"

namespace weft::plan {
namespace {

// Spreadsheets put quotes around some cells.
Strings cells_of(std::string_view line) {
  Strings cells = split(line, '\t');
  for (std::string& cell : cells) {
    std::string_view text = trim(cell);
    if (text.size() > 1 && text.front() == '"' && text.back() == '"')
      text = trim(text.substr(1, text.size() - 2));
    cell = std::string(text);
  }
  return cells;
}

MeasuredRun measured_run(const Strings& columns, const Strings& cells,
                         const std::string& hardware_file) {
  const auto cell = [&](const std::string& name) {
    const auto index = static_cast<size_t>(std::ranges::find(columns, name) - columns.begin());
    if (index >= cells.size() || cells[index].empty())
      fail("this line has no {}; put tabs between the columns", name);
    return cells[index];
  };
  const std::string written = cell("step_seconds");
  char* end = nullptr;
  const double seconds = std::strtod(written.c_str(), &end);
  if (*end != '\0' || !std::isfinite(seconds) || seconds <= 0)
    fail("step_seconds is '{}'; write a positive number, such as 13.8", excerpt(written));
  Strings arguments = split(cell("args"), ' ');
  std::erase(arguments, "");
  const Setup setup({arguments}, hardware_file);
  return {cell("name"), seconds, setup.hardware, trace_run(setup.config(), setup.hardware)};
}

}  // namespace

std::vector<MeasuredRun> read_measured_runs(const std::string& path,
                                            const std::string& hardware_file) {
  constexpr size_t kMaxRuns = 1000;
  std::vector<MeasuredRun> runs;
  Strings columns;
  for_each_line(path, [&](const Line& line) {
    if (trim(line.text).empty()) return true;
    try {
      if (runs.size() == kMaxRuns) fail("a file holds at most {} runs", kMaxRuns);
      if (!columns.empty()) {
        runs.push_back(measured_run(columns, cells_of(line.text), hardware_file));
        return true;
      }
      columns = cells_of(to_lower(line.text));
      if (!contains(columns, "name") || !contains(columns, "step_seconds") ||
          !contains(columns, "args"))
        fail(
            "the first line must name the columns name, step_seconds and args, with tabs between "
            "them");
    } catch (const Error& error) {
      fail("{}:{}: {}", path, line.number, error.what());
    }
    return true;
  });
  if (runs.empty()) fail("{} lists no run", path);
  return runs;
}

}  // namespace weft::plan
