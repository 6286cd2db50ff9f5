#pragma once

#include "weft/graph/node.h"

namespace weft {

// The runs of rows in an exchange. Each table is by sender and then receiver, and is the same on
// every member of the group.
struct RaggedRuns {
  Tensor lengths;
  Tensor sources;       // Where each starts in its sender's rows.
  Tensor destinations;  // And in its receiver's.

  // Runs that lie end to end on both sides, in the members' order.
  static RaggedRuns packed(const Tensor& lengths);
  // The parts that land in `rows` rows from `first` on, which become each receiver's first.
  RaggedRuns window(const Tensor& first, int64_t rows) const;
  // The way back.
  RaggedRuns reversed() const;
};

Tensor ragged_all_to_all(const Tensor& rows, const RaggedRuns& runs, const op::RaggedAllToAll& op);
// From that operation's operands.
RaggedRuns runs_of(const Tensors& operands);

// That operation by an ordinary all-to-all, with every run padded to the longest.
Tensor padded_all_to_all(const op::RaggedAllToAll& op, const Tensors& operands);

// For consecutive runs of these sizes, the run that each index is in; their number, after the last.
Tensor run_of(const Tensor& indices, const Tensor& sizes);

}  // namespace weft
