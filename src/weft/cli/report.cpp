#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/report/runs.h"

namespace weft {

void write_output(const std::string& path, const std::string& contents) {
  make_directories(parent_of(expand_home(path)));
  write_file(expand_home(path), contents);
}

int report_command(const ReportFlags& flags) {
  write_output(flags.output, report::runs_page(flags.runs));
  log_result("wrote {}", flags.output);
  return 0;
}

int compare_command(const ReportFlags& flags) {
  const report::Comparison comparison =
      report::compare_runs(flags.runs.at(0), flags.runs.at(1), flags.tolerance);
  log_result("{}", comparison.text);
  return comparison.agrees ? 0 : 1;
}

}  // namespace weft
