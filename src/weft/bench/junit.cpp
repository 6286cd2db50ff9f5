#include "weft/bench/junit.h"

#include <fmt/format.h>

#include "weft/report/html.h"

namespace weft::bench {

std::string junit_report(const std::string& recipe, const std::vector<Result>& results) {
  using report::escaped;
  std::string cases;
  int failures = 0;
  int skipped = 0;
  double seconds = 0;
  for (const Result& result : results) {
    seconds += result.seconds;
    cases += fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}">)",
                         escaped(recipe), escaped(result.name), result.seconds);
    if (!result.is_success()) {
      ++(result.is_quarantined ? skipped : failures);
      const std::string error = result.row.value("result_error", "");
      cases += fmt::format(R"(<{0} message="{1}{2}">{3}</{0}>)",
                           result.is_quarantined ? "skipped" : "failure",
                           result.is_quarantined ? "quarantined: " : "",
                           escaped(error.substr(0, error.find('\n'))), escaped(error));
    }
    cases += "</testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{}" tests="{}" failures="{}" errors="0" skipped="{}" time="{:.3f}">
{}  </testsuite>
</testsuites>
)",
                     escaped(recipe), results.size(), failures, skipped, seconds, cases);
}

}  // namespace weft::bench
