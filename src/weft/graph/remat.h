#pragma once

#include "weft/base/text.h"

namespace weft {

// MaxText's name for what enters an iteration.
inline constexpr const char* kIterationInput = "decoder_layer_input";

// A name that every policy keeps.
inline constexpr const char* kAlwaysKept = "always_kept";

// Which values a loop's forward pass keeps for its backward pass, which recomputes the rest.
// What enters each iteration is always kept.
struct RematPolicy {
  bool keep_everything = true;
  Strings kept_names;  // Names given by checkpoint_name().
  // Those of them that wait in the host's memory. kIterationInput may be among these.
  Strings offloaded_names;

  static RematPolicy keeping_only(Strings names) { return {false, std::move(names)}; }
};

}  // namespace weft
