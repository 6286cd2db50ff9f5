#pragma once

#include <algorithm>
#include <cstdint>

namespace weft {

// A share of a file, in fixed point. The order of the data depends on shares, so they must come out
// the same on every processor.
using Share = int64_t;
inline constexpr Share kWholeShare = int64_t{1} << 48;

// value * numerator / denominator, rounded down, with no overflow on the way. 0 / 0 is 0.
constexpr int64_t rescale(int64_t value, int64_t numerator, int64_t denominator) {
  return static_cast<int64_t>(static_cast<__int128_t>(value) * numerator /
                              std::max<int64_t>(1, denominator));
}

constexpr Share share_of(int64_t done, int64_t total) {
  return rescale(std::min(done, total), kWholeShare, total);
}

}  // namespace weft
