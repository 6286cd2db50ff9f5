#include <fmt/format.h>

#include "weft/bench/listing.h"
#include "weft/report/html.h"

namespace weft::bench {
namespace {

std::string properties_of(const Labels& labels) {
  std::string properties;
  for (const auto& [name, text] : labels.texts())
    properties += fmt::format(R"(<property name="{}" value="{}"/>)", name, report::escaped(text));
  return properties.empty() ? "" : "<properties>" + properties + "</properties>";
}

}  // namespace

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
    cases += properties_of(result.labels);
    if (result.is_success()) {
      cases += fmt::format("<system-out>{}</system-out>", escaped(describe(result)));
    } else {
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
