#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/image/picture.h"

namespace weft {
namespace {

// The neighbouring samples that make a new one.
struct Taps {
  int64_t first;
  std::vector<float> weights;
};

Taps taps_of(int64_t index, int64_t from, int64_t to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double reach = std::max(1.0, step);
  const double centre = (static_cast<double>(index) + 0.5) * step;
  Taps taps = {std::max<int64_t>(0, std::llround(centre - reach))};
  for (int64_t at = taps.first; at < std::min<int64_t>(from, std::llround(centre + reach)); ++at)
    taps.weights.push_back(static_cast<float>(
        std::max(0.0, 1 - std::abs(static_cast<double>(at) + 0.5 - centre) / reach)));
  const float total = std::reduce(taps.weights.begin(), taps.weights.end());
  for (float& weight : taps.weights) weight /= total;
  return taps;
}

// Resizes the middle axis of [outer, from, inner].
Pixels resampled(const Pixels& pixels, int64_t outer, int64_t from, int64_t to, int64_t inner) {
  std::vector<Taps> all;
  for (int64_t index = 0; index < to; ++index) all.push_back(taps_of(index, from, to));
  Pixels result;
  result.reserve(outer * to * inner);
  std::vector<float> sums(inner);
  for (int64_t block = 0; block < outer; ++block) {
    for (const Taps& taps : all) {
      std::ranges::fill(sums, 0.5F);
      const uint8_t* source = &pixels[(block * from + taps.first) * inner];
      for (const float weight : taps.weights) {
        for (float& sum : sums) sum += weight * static_cast<float>(*source++);
      }
      for (const float sum : sums) result.push_back(static_cast<uint8_t>(std::min(sum, 255.0F)));
    }
  }
  return result;
}

}  // namespace

Picture resized(const Picture& picture, int64_t height, int64_t width) {
  const Pixels across = resampled(picture.pixels, picture.height, picture.width, width, 3);
  return {height, width, resampled(across, 1, picture.height, height, 3 * width)};
}

}  // namespace weft
