#pragma once

#include <string_view>
#include <vector>

#include "weft/base/error.h"
#include "weft/graph/node.h"

namespace weft {

// The type of a random key: two int32 words.
TensorType random_key_type();

// The types of an operation's results. Throws Error if the operands do not suit it.
std::vector<TensorType> infer_types(const Op& operation, const Tensors& inputs);

// Throws Error if an axis has one size in `a` and another in `b`.
void check_shared_sizes(const Shape& a, const Shape& b);

// A Dot's axes by role. `batch` and `contracted` are in the left operand's order.
struct DotAxes {
  DotAxes(const Shape& lhs, const Shape& rhs, const Axes& axes);

  Shape contracted;
  Shape batch;
  Shape left;
  Shape right;
};

// Runs shape arithmetic for an operation, so that its failure names the operands and the caller.
template <typename Work>
auto checked(std::string_view operation, const Tensors& operands, Where where, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail_operation(operation, error.what(), operands, where);
  }
}

}  // namespace weft
