#pragma once

#include <functional>

#include "weft/graph/composites.h"

namespace weft::xla {

// The operands of Attention, or of AttentionGrad. Whatever takes them gives that operation's
// results, with their axes in any order.
struct AttentionOperands {
  using Change = std::function<Tensor(const Tensor&)>;

  bool is_gradient() const { return static_cast<bool>(cotangent); }
  Dim batch() const { return query.shape()[0]; }
  Dim length() const { return query.shape()[1]; }
  Dim heads() const { return query.shape()[2]; }
  Dim key_length() const { return key.shape()[1]; }

  // With a change made to each tensor that has the queries' length, and one to the others.
  AttentionOperands changed(const Change& of_queries, const Change& of_keys) const;
  // The same for results.
  Tensors changed(Tensors results, const Change& of_queries, const Change& of_keys) const;

  // Results with zeros, or kSeesNothing, in place of what cuDNN leaves at the other tokens.
  Tensors kept(Tensors results, const Tensor& is_kept_query, const Tensor& is_kept_key) const;
  // The results where no query sees a key.
  Tensors nothing_seen() const;

  Tensor query;
  Tensor key;
  Tensor value;
  SegmentsAndPositions queries;
  SegmentsAndPositions keys;
  // Only for the gradient.
  Tensor context;
  Tensor logsumexp;
  Tensor cotangent;
};

// Cuts each row into `parts` rows, and joins them again.
Tensor rows_cut(const Tensor& x, Axis batch, Axis length, int64_t parts);
Tensor rows_joined(const Tensor& x, Axis batch, Axis length, int64_t parts);

// For each row, the elements of that row of `x` at `indices`, which have the same two axes. A
// negative index gives zeros.
Tensor taken_in_rows(const Tensor& x, Axis batch, Axis along, const Tensor& indices);

}  // namespace weft::xla
