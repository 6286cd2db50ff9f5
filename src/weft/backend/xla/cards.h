#pragma once

#include <cstdint>
#include <string>

namespace weft::xla {

// An NVIDIA card, for a compiler that has none.
struct Card {
  int64_t memory_bytes;
  std::string target_config;  // A GpuTargetConfigProto, as text.
};

// `name` is a100, h100, h200 or b200.
Card described_card(const std::string& name);

}  // namespace weft::xla
