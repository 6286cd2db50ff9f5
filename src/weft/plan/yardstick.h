#pragma once

#include "weft/backend/backend.h"
#include "weft/config/config.h"
#include "weft/plan/hardware.h"
#include "weft/train/yardstick.h"

namespace weft::plan {

// The built-in chip that a plugin calls so; empty for any other.
std::string chip_of_kind(const std::string& kind);

// A processor's peak is measured, and a chip's comes from its description or from `weft calibrate`.
// `devices` is nothing for the CPU back end.
Yardstick yardstick_for(const Config& config, Backend& backend,
                        const std::optional<xla::DeviceTraits>& devices);

}  // namespace weft::plan
