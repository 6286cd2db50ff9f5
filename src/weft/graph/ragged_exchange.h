#pragma once

#include "weft/graph/node.h"

namespace weft {

// Sends runs of `rows` to the members of a group, in their order, and gives the runs received, in
// the senders' order. `lengths` is the same on every member, by sender and then receiver.
Tensor ragged_all_to_all(const Tensor& rows, const Tensor& lengths, const op::RaggedAllToAll& op);

// That operation by an ordinary all-to-all, with every run padded to the longest.
Tensor padded_all_to_all(const op::RaggedAllToAll& op, const Tensors& operands);

// For consecutive runs of these sizes, the run that each index is in; their number, after the last.
Tensor run_of(const Tensor& indices, const Tensor& sizes);

}  // namespace weft
