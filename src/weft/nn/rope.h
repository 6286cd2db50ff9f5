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
  // YaRN takes the same four, and blends by the rotation's number rather than by its turns.
  bool yarn_scaling = false;
  bool rounds_blend = true;  // Its blend starts and ends at whole rotations.
  double magnitude = 1;      // Multiplies whatever is rotated.

  bool operator==(const RopeOptions&) const = default;
};

// YaRN's customary magnitude.
double yarn_magnitude(double stretch, double weight = 1);

// Rotates the first features of each head: as many as the table is for.
Tensor rotated(const Tensor& x, Axis heads, const RotaryTable& table);

RotaryTable rotary_table(const Tensor& positions, int64_t head_dim, const RopeOptions& options);

}  // namespace weft
