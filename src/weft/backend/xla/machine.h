#pragma once

#include "weft/backend/devices.h"

namespace weft::xla {

// Whether the libraries are here with which cuDNN compiles its kernels for a card that is not.
bool can_plan_cudnn();

DeviceTraits traits_of(const Client& client);

// An NVIDIA card, for a compiler that has none.
struct Card {
  int64_t memory_bytes;
  std::string target_config;  // A GpuTargetConfigProto, as text.
};

// `name` is a100, h100, h200 or b200.
Card described_card(const std::string& name);

}  // namespace weft::xla
