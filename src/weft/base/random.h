#pragma once

#include <array>
#include <cstdint>

namespace weft {

// Counter-based random numbers: a value is a function of a key and an index, so it is the same
// whichever thread or device asks for it, and in whatever order.
using RandomKey = std::array<uint32_t, 2>;

// Threefry-2x32 with 20 rounds (Salmon et al., 2011). It needs only 32-bit addition, rotation and
// exclusive or, which every vector unit and accelerator has.
inline constexpr uint32_t kThreefryParity = 0x1BD11BDA;
RandomKey threefry(RandomKey key, RandomKey counter);

constexpr RandomKey split_words(uint64_t value) {
  return {static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)};
}

// A key that is independent of `key`, and of the keys made with other `data`.
inline RandomKey fold_in(RandomKey key, uint64_t data) { return threefry(key, split_words(data)); }

uint64_t random_bits(RandomKey key, uint64_t index);

// Uniform on the open interval (0, 1).
float random_uniform(RandomKey key, uint64_t index);

// Where a shuffle of [0, size) sends `index`. Needs no table, so any size is cheap.
int64_t shuffled_index(RandomKey key, int64_t index, int64_t size);

}  // namespace weft
