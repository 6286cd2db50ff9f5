#include "weft/metrics/destinations.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/lines.h"
#include "weft/io/paths.h"
#include "weft/metrics/history.h"

namespace weft {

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
