#pragma once

#include "weft/graph/program.h"

namespace weft {

// How a compiler is given a program's layers. It does not change what is computed.
enum class LayerSchedule {
  kLoop,
  // Each layer gathers the next one's weights, and reduces the previous one's gradients.
  kOverlappedLoop,
  // The same, but each layer is written out, after a barrier.
  kUnrolled,
};

// For a finished program of a device.
Program with_layers_scheduled(const Program& program, LayerSchedule schedule);

}  // namespace weft
