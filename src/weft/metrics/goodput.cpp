#include "weft/metrics/goodput.h"

#include <fmt/format.h>

#include <array>

#include "weft/io/json.h"

// Totals are recorded at the number of steps that they cover.
namespace weft {
namespace {

struct Part {
  const char* tag;
  const char* words;
  double Goodput::*seconds;
};

constexpr std::array<Part, 7> kParts = {
    {{"goodput/step_seconds", "steps", &Goodput::steps},
     {"goodput/start_up_seconds", "start-up", &Goodput::start_up},
     {"goodput/data_wait_seconds", "data waits", &Goodput::data},
     {"goodput/checkpoint_seconds", "checkpoints", &Goodput::checkpoints},
     {"goodput/evaluation_seconds", "evaluation", &Goodput::evaluation},
     {"goodput/redone_seconds", "steps redone", &Goodput::redone},
     {"goodput/other_seconds", "other", &Goodput::other}}};
constexpr const char* kStepTime = "perf/step_time_seconds";

double sum_from(const Series& series, int64_t first_step) {
  double sum = 0;
  for (size_t i = series.steps.size(); i-- > 0 && series.steps[i] >= first_step;)
    sum += series.values[i];
  return sum;
}

}  // namespace

double Goodput::total() const {
  double sum = 0;
  for (const Part& part : kParts) sum += this->*part.seconds;
  return sum;
}

Goodput Goodput::operator+(const Goodput& more) const {
  Goodput sum = *this;
  for (const Part& part : kParts) sum.*part.seconds += more.*part.seconds;
  return sum;
}

Json Goodput::to_json() const {
  Json values = {{"goodput/share", share()}};
  for (const Part& part : kParts) values[part.tag] = this->*part.seconds;
  return values;
}

std::string Goodput::to_string() const {
  Strings parts;
  for (const Part& part : kParts) {
    if (this->*part.seconds > 0)
      parts.push_back(fmt::format("{} {:.1f}%", part.words, 100 * this->*part.seconds / total()));
  }
  return fmt::format("{}, of {}", join(parts, ", "), format_duration(total()));
}

Goodput goodput_of(const History& history, int64_t first_step) {
  Goodput goodput;
  const Series& recorded = history.series(kParts[0].tag);
  if (recorded.steps.empty()) return goodput;
  for (const Part& part : kParts) {
    const Series& series = history.series(part.tag);
    if (!series.values.empty()) goodput.*part.seconds = series.values.back();
  }
  const Series& times = history.series(kStepTime);
  goodput.steps += sum_from(times, recorded.steps.back());
  const double lost = std::min(goodput.steps, sum_from(times, first_step));
  goodput.steps -= lost;
  goodput.redone += lost;
  return goodput;
}

Goodput goodput_before(const std::string& folder, int64_t first_step) {
  const Strings files = event_files(folder);
  for (size_t count = 1;; count *= 2) {
    const History history =
        read_events(std::span(files).last(std::min(count, files.size())), {"goodput/", kStepTime});
    const Series& recorded = history.series(kParts[0].tag);
    if (count >= files.size() || (!recorded.steps.empty() && recorded.steps[0] <= first_step))
      return goodput_of(history, first_step);
  }
}

}  // namespace weft
