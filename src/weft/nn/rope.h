#pragma once

#include "weft/graph/composites.h"

namespace weft {

struct RopeOptions {
  double min_timescale = 1;
  double max_timescale = 10000;
  double linear_scaling = 1;
  bool interleaved = false;
  bool llama3_scaling = false;
};

RotaryTable rotary_table(const Tensor& positions, int64_t head_dim, const RopeOptions& options);

}  // namespace weft
