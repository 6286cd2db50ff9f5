#pragma once

#include "weft/nn/rope.h"

namespace weft {

// By how much Llama 3's scaling slows a rotation that takes `timescale` positions a radian.
double llama3_stretch(double timescale, const RopeOptions& options);

}  // namespace weft
