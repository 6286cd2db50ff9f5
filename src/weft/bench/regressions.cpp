#include "weft/bench/listing.h"

#include "weft/plan/statistics.h"

namespace weft::bench {
namespace {

constexpr size_t kLeastHistory = 3;
constexpr size_t kMostHistory = 20;
constexpr double kDeviations = 4;
constexpr double kLeastChange = 0.01;

// Between a run's own steps. It stands in while a few runs happen to agree.
double spread_within(const Result& result) {
  const Json other = parse_json_or_null(result.row.value("metrics_other", ""));
  const bool has_spread =
      other.contains("step_time_spread") && other["step_time_spread"].is_number();
  return has_spread ? other["step_time_spread"].get<double>() : 0;
}

}  // namespace

std::string series_key(const Result& result) {
  return join({result.recipe, result.name, result.fingerprint, result.row.at("hardware_id"),
               dump_json(result.row.at("hardware_num_chips"))},
              " ");
}

std::vector<double> regressions(const std::vector<Result>& results) {
  struct Earlier {
    std::vector<double> seconds;
    std::vector<double> spreads;
  };
  std::map<std::string, Earlier> all;
  std::vector<double> changes(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const double seconds = results[i].row.value("metrics_step_time", 0.0);
    if (!results[i].is_success() || seconds <= 0) continue;
    Earlier& earlier = all[series_key(results[i])];
    if (earlier.seconds.size() >= kLeastHistory) {
      const double noise =
          std::max(plan::relative_spread(earlier.seconds), plan::median(earlier.spreads));
      const double change = seconds / plan::median(earlier.seconds) - 1;
      if (change > std::max(kLeastChange, kDeviations * noise)) changes[i] = change;
    }
    earlier.seconds.push_back(seconds);
    earlier.spreads.push_back(spread_within(results[i]));
    for (std::vector<double>* values : {&earlier.seconds, &earlier.spreads}) {
      if (values->size() > kMostHistory) values->erase(values->begin());
    }
  }
  return changes;
}

}  // namespace weft::bench
