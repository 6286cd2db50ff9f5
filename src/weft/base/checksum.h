#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace weft {

// XXH3, 64 bits. Stored in checkpoints, so it can never change.
uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed = 0);

inline uint64_t checksum(std::string_view text, uint64_t seed = 0) {
  return checksum(std::as_bytes(std::span(text.data(), text.size())), seed);
}

std::string to_hex(uint64_t value);

}  // namespace weft
