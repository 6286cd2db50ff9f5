#include "weft/base/random.h"

#include <algorithm>
#include <bit>

namespace weft {

RandomKey threefry(RandomKey key, RandomKey counter) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<uint32_t, 3> schedule = {key[0], key[1], key[0] ^ key[1] ^ kThreefryParity};
  uint32_t left = counter[0] + schedule[0];
  uint32_t right = counter[1] + schedule[1];
  for (uint32_t group = 1; group <= 5; ++group) {
    for (uint32_t round = 0; round < 4; ++round) {
      left += right;
      right = std::rotl(right, kRotations[((group - 1) * 4 + round) % 8]) ^ left;
    }
    left += schedule[group % 3];
    right += schedule[(group + 1) % 3] + group;
  }
  return {left, right};
}

uint64_t random_bits(RandomKey key, uint64_t index) {
  const RandomKey words = threefry(key, split_words(index));
  return uint64_t{words[1]} << 32 | words[0];
}

float random_uniform(RandomKey key, uint64_t index) {
  const uint32_t bits = threefry(key, split_words(index))[0];
  return (static_cast<float>(bits >> 9) + 0.5F) * 0x1p-23F;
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
