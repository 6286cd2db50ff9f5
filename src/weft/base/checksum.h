#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace weft {

// XXH3, 64 bits. Stored in checkpoints, so it can never change.
uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed = 0);

inline uint64_t checksum(std::string_view text, uint64_t seed = 0) {
  return checksum(std::as_bytes(std::span(text.data(), text.size())), seed);
}

// The same, of bytes that come in parts.
class RunningChecksum {
 public:
  RunningChecksum();

  void add(std::span<const std::byte> bytes);
  uint64_t value() const;

 private:
  std::shared_ptr<void> state_;
};

uint32_t crc32c(std::string_view bytes);
// As TFRecord files hold it.
uint32_t masked_crc32c(std::string_view bytes);

std::string to_hex(uint64_t value);

}  // namespace weft
