#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

namespace weft {

// Counter-based random numbers: a value is a function of a key and an index, so it is the same
// whichever thread or device asks for it, and in whatever order.
using RandomKey = std::array<uint32_t, 2>;

// Threefry-2x32 with 20 rounds (Salmon et al., 2011). It needs only 32-bit addition, rotation and
// exclusive or, which every vector unit and accelerator has. Inline, so that loops vectorize.
[[gnu::always_inline]] constexpr RandomKey threefry(RandomKey key, RandomKey counter) {
  constexpr uint32_t kParity = 0x1BD11BDA;
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<uint32_t, 3> schedule = {key[0], key[1], key[0] ^ key[1] ^ kParity};
  uint32_t left = counter[0] + schedule[0];
  uint32_t right = counter[1] + schedule[1];
#pragma GCC unroll 5
  for (uint32_t group = 1; group <= 5; ++group) {
#pragma GCC unroll 4
    for (uint32_t round = 0; round < 4; ++round) {
      left += right;
      right = std::rotl(right, kRotations[((group - 1) * 4 + round) % 8]) ^ left;
    }
    left += schedule[group % 3];
    right += schedule[(group + 1) % 3] + group;
  }
  return {left, right};
}

constexpr RandomKey split_words(uint64_t value) {
  return {static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)};
}

// A key that is independent of `key`, and of the keys made with other `data`.
inline RandomKey fold_in(RandomKey key, uint64_t data) { return threefry(key, split_words(data)); }

uint64_t random_bits(RandomKey key, uint64_t index);

// Uniform on the open interval (0, 1).
[[gnu::always_inline]] constexpr float random_uniform(RandomKey key, uint64_t index) {
  const auto bits = static_cast<int32_t>(threefry(key, split_words(index))[0] >> 9);
  return (static_cast<float>(bits) + 0.5F) * 0x1p-23F;
}

// Where a shuffle of [0, size) sends `index`. Needs no table, so any size is cheap.
int64_t shuffled_index(RandomKey key, int64_t index, int64_t size);

template <typename T>
void shuffle(RandomKey key, std::vector<T>& items) {
  for (std::size_t count = items.size(); count > 1; --count)
    std::swap(items[count - 1], items[random_bits(key, count) % count]);
}

}  // namespace weft
