#pragma once

#include "weft/backend/backend.h"
#include "weft/plan/hardware.h"

namespace weft::plan {

// Times a few small programs on a process's devices. `devices` is nothing for the CPU back end.
Hardware measure_hardware(Backend& backend, const std::optional<xla::DeviceTraits>& devices,
                          double seconds);

}  // namespace weft::plan
