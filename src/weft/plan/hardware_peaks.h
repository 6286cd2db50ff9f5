#pragma once

#include "weft/backend/backend.h"
#include "weft/config/config.h"
#include "weft/plan/hardware.h"
#include "weft/train/hardware_peaks.h"

namespace weft::plan {

// The built-in chip that a plugin calls so; empty for any other.
std::string chip_of_kind(const std::string& kind);

// The value of compile_topology for a slice of so many of the chip's devices.
std::string topology_of(const Hardware& chip, int64_t devices);

// A processor's peak is measured, and a chip's comes from its description or from `weft calibrate`.
// `devices` is nothing for the CPU back end.
HardwarePeaks hardware_peaks(const Config& config, Backend& backend,
                             const std::optional<xla::DeviceTraits>& devices);

}  // namespace weft::plan
