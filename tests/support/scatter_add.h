#pragma once

#include "weft/graph/node.h"
#include "weft/graph/ops.h"

namespace weft::testing {

// Adds each update to the entry of `table` that take() would pick.
inline Tensor scatter_add(const Tensor& table, Axis axis, const Tensor& indices,
                          const Tensor& updates) {
  const Tensor rows =
      broadcast_to(table, table.shape().ordered({axis}) + table.shape().without({axis}));
  const Tensor arranged = broadcast_to(updates, rows.shape().replaced(axis, indices.shape()));
  return broadcast_to(emit(op::ScatterAdd{}, {rows, indices, arranged})[0], table.shape());
}

}  // namespace weft::testing
