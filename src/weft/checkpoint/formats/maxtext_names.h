#pragma once

#include "weft/checkpoint/formats/tensor_store.h"

// From the arrays of MaxText's train state, in any of its layouts, to one tensor for each layer.
namespace weft {

// Without the state's own levels, and with "mu." or "nu." for Adam's. Nothing for other state.
std::optional<std::string> tensor_name(const std::string& array);

// Whether it is the state's step, or the optimizer's count.
bool counts_steps(const std::string& array);

struct ArraySlice {
  NamedShape tensor;
  std::string array;
  std::map<size_t, int64_t> layer;  // The index on each of the array's axes that count layers.

  Box within_array(Box box) const;
};

// The slices of an array follow one another.
std::vector<ArraySlice> unstack(const std::vector<NamedShape>& arrays);

}  // namespace weft
