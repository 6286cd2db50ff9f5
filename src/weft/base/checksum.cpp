#include "weft/base/checksum.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace weft {

uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string to_hex(uint64_t value) { return fmt::format("{:016x}", value); }

}  // namespace weft
