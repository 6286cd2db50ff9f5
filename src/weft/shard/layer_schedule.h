#pragma once

#include "weft/graph/program.h"

namespace weft {

// How a compiler is given a program's layers. Neither choice changes what is computed.
struct LayerSchedule {
  // Each layer is written out, with a barrier before it, and not run as a step of a loop.
  bool unrolls = false;
  // Each layer gathers the next one's weights, and reduces the last one's gradients.
  bool overlaps = false;

  bool operator==(const LayerSchedule&) const = default;
};

// For a finished program of a device.
Program with_layers_scheduled(const Program& program, LayerSchedule schedule);

}  // namespace weft
