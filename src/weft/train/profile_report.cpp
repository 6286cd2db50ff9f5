#include "weft/train/profile_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "weft/base/text.h"
#include "weft/io/json.h"

namespace weft {
namespace {

struct Total {
  std::string label;
  double calls = 0;
  double seconds = 0;
  double compute_seconds = 0;
  double memory_seconds = 0;
};

std::string label_of(const TimedOperation& operation) {
  return operation.layer.empty() ? operation.name : operation.layer + ": " + operation.name;
}

std::vector<Total> longest_first(const Profile& profile, const HardwarePeaks& peaks) {
  const auto time_for = [](double work, double rate) { return rate > 0 ? work / rate : 0; };
  const double bandwidth = std::max(profile.bytes_per_second, peaks.bytes_per_second);
  std::map<std::string, Total> by_label;
  for (const TimedOperation& operation : profile.operations) {
    if (operation.is_loop) continue;
    const auto calls = static_cast<double>(operation.calls);
    const double flops =
        operation.result && peaks.flops_of ? peaks.flops_of(operation.result) : operation.flops;
    Total& total = by_label[label_of(operation)];
    total.label = label_of(operation);
    total.calls += calls;
    total.seconds += operation.seconds;
    total.compute_seconds += time_for(calls * flops, 1e12 * peaks.teraflops);
    total.memory_seconds += time_for(calls * operation.bytes, bandwidth);
  }
  std::vector<Total> totals;
  for (const auto& [label, total] : by_label) totals.push_back(total);
  std::ranges::stable_sort(totals, std::greater(), &Total::seconds);
  return totals;
}

std::string roofline_of(const Total& total) {
  const double least = std::max(total.compute_seconds, total.memory_seconds);
  if (least == 0 || total.seconds <= 0) return "";
  return fmt::format("{:.0f}% {:<7}", 100 * least / total.seconds,
                     total.compute_seconds > total.memory_seconds ? "compute" : "memory");
}

}  // namespace

std::string operation_table(const Profile& profile, int64_t steps, const HardwarePeaks& peaks,
                            size_t rows) {
  const std::vector<Total> totals = longest_first(profile, peaks);
  double all = 0;
  for (const Total& total : totals) all += total.seconds;
  const auto count = static_cast<double>(steps);
  Strings lines = {"  share   ms/step  calls/step   of roofline  operation"};
  const auto add = [&](const Total& total) {
    lines.push_back(fmt::format("{:>6.1f}% {:>9.3f} {:>11.0f}  {:>12}  {}",
                                100 * total.seconds / all, 1000 * total.seconds / count,
                                total.calls / count, roofline_of(total), total.label));
  };
  Total rest;
  for (size_t i = 0; i < totals.size(); ++i) {
    if (i < rows) {
      add(totals[i]);
    } else {
      rest = {fmt::format("{} others", i + 1 - rows), rest.calls + totals[i].calls,
              rest.seconds + totals[i].seconds};
    }
  }
  if (rest.calls > 0) add(rest);
  return join(lines, "\n");
}

std::string perfetto_trace(const Profile& profile) {
  Strings names;
  for (const TimedOperation& operation : profile.operations)
    names.push_back(dump_json(label_of(operation)));
  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)"
                     "\n"
                     R"({"ph":"M","name":"thread_name","pid":1,"tid":1,"args":{"name":"kernels"}})";
  // In whole nanoseconds, so that no rounding makes a call outlast the loop that holds it.
  for (const TimedCall& call : profile.calls) {
    const double start = std::floor(call.start * 1e9);
    text += fmt::format(
        ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":1,\"ts\":{:.3f},\"dur\":{:.3f},\"name\":{}}}",
        start / 1000, (std::floor(call.end * 1e9) - start) / 1000, names[call.operation]);
  }
  return text + "\n]}\n";
}

}  // namespace weft
