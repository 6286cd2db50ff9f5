#pragma once

#include <string_view>

#include "weft/base/error.h"
#include "weft/graph/node.h"

namespace weft {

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
