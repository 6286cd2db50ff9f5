#include "weft/base/random.h"

#include <algorithm>
#include <bit>

namespace weft {

uint64_t random_bits(RandomKey key, uint64_t index) {
  const RandomKey words = threefry(key, split_words(index));
  return uint64_t{words[1]} << 32 | words[0];
}

// A Feistel network permutes a range of even bit width; repeating it until the result falls
// below `size` permutes [0, size).
int64_t shuffled_index(RandomKey key, int64_t index, int64_t size) {
  constexpr uint32_t kRounds = 6;
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1)));
  const int half = std::max(3, (bits + 1) / 2);  // Narrower halves mix poorly.
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half;
    uint64_t right = value & mask;
    for (uint32_t round = 0; round < kRounds; ++round) {
      left ^= threefry(key, {static_cast<uint32_t>(right), round})[0] & mask;
      std::swap(left, right);
    }
    value = left << half | right;
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

}  // namespace weft
