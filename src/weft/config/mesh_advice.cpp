#include "weft/config/mesh_advice.h"

#include <algorithm>
#include <cmath>
#include "weft/base/text.h"

namespace weft {
namespace {

double doublings_between(int64_t a, int64_t b) {
  return std::abs(std::log2(static_cast<double>(a) / static_cast<double>(b)));
}

int64_t nearest_divisor(int64_t wanted, int64_t of) {
  int64_t best = 1;
  for (int64_t low = 1; low * low <= of; ++low) {
    if (of % low != 0) continue;
    for (const int64_t divisor : {low, of / low}) {
      if (doublings_between(divisor, wanted) < doublings_between(best, wanted)) best = divisor;
    }
  }
  return best;
}

}  // namespace

// Each degree in turn takes what the others leave, once they are moved to the nearest divisors.
std::vector<std::string> nearest_layouts(const std::vector<Degree>& degrees, int64_t available) {
  constexpr size_t kMostShown = 3;
  const bool has_several_open = std::ranges::count(degrees, -1, &Degree::size) > 1;
  std::vector<std::pair<double, std::string>> found;
  for (const Degree& taker : degrees) {
    int64_t left = available;
    double distance = 0;
    Strings changes;
    const auto choose = [&](const Degree& degree, int64_t size) {
      if (size == degree.size) return;
      changes.push_back(degree.key + '=' + std::to_string(size));
      distance += 1 + doublings_between(size, std::abs(degree.size));
    };
    for (const Degree& other : degrees) {
      if (&other == &taker) continue;
      const int64_t size = other.size < 0 ? 1 : nearest_divisor(other.size, left);
      if (other.size > 0 || has_several_open) choose(other, size);
      left /= size;
    }
    if (taker.size > 0) choose(taker, left);
    std::sort(changes.begin(), changes.end());
    found.emplace_back(distance, join(changes, " "));
  }
  std::sort(found.begin(), found.end());
  Strings layouts;
  for (const auto& [distance, layout] : found) {
    if (layouts.size() < kMostShown && !contains(layouts, layout)) layouts.push_back(layout);
  }
  return layouts;
}

}  // namespace weft
