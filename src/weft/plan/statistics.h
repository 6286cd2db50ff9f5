#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

// Each takes at least one value.
namespace weft::plan {

inline double mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Of an even count, the larger of the middle two.
inline double upper_median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The standard deviation over the median, judged by the median distance so that an outlier has no
// say.
inline double relative_spread(std::vector<double> values) {
  constexpr double kNormalFactor = 1.4826;
  const double middle = median(values);
  for (double& value : values) value = std::abs(value - middle);
  return kNormalFactor * median(values) / middle;
}

}  // namespace weft::plan
