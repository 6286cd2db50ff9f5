#include "weft/base/checksum.h"

#include <fmt/format.h>
#include <isa-l/crc.h>
#include <xxhash.h>

#include <bit>

namespace weft {

uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

RunningChecksum::RunningChecksum() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

void RunningChecksum::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

uint64_t RunningChecksum::value() const {
  return XXH3_64bits_digest(static_cast<XXH3_state_t*>(state_.get()));
}

uint32_t crc32c(std::string_view bytes) {
  constexpr size_t kMostAtOnce = 1 << 30;
  uint32_t crc = ~0U;
  for (size_t at = 0; at < bytes.size(); at += kMostAtOnce) {
    const std::string_view part = bytes.substr(at, kMostAtOnce);
    crc = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(part.data())),
                      static_cast<int>(part.size()), crc);
  }
  return ~crc;
}

uint32_t masked_crc32c(std::string_view bytes) {
  constexpr uint32_t kMask = 0xA282EAD8;
  return std::rotr(crc32c(bytes), 15) + kMask;
}

std::string to_hex(uint64_t value) { return fmt::format("{:016x}", value); }

}  // namespace weft
