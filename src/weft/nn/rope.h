#pragma once

#include "weft/graph/composites.h"

namespace weft {

struct RopeOptions {
  double min_timescale = 1;
  double max_timescale = 10000;
  double linear_scaling = 1;
  bool interleaved = false;
  bool llama3_scaling = false;
  // That slows by `stretch` the rotations that make few turns in the first context, keeps those
  // that make many, and blends between.
  double stretch = 8;
  double first_context = 8192;
  double few_turns = 1;
  double many_turns = 4;
};

RotaryTable rotary_table(const Tensor& positions, int64_t head_dim, const RopeOptions& options);

}  // namespace weft
