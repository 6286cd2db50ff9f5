#pragma once

#include "weft/base/text.h"

namespace weft {

// Which values a loop's forward pass keeps for its backward pass, which recomputes the rest.
// What enters each iteration is always kept.
struct RematPolicy {
  bool keep_everything = true;
  Strings kept_names;  // Names given by keepable().

  static RematPolicy keeping_only(Strings names) { return {false, std::move(names)}; }
};

}  // namespace weft
