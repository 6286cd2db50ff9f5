#pragma once

#include <optional>

#include "weft/graph/program.h"
#include "weft/plan/dataflow.h"
#include "weft/plan/kernels.h"

namespace weft::plan {

// What a back end fuses, as far as the graph alone decides it.
class FusionRules {
 public:
  FusionRules(const Dataflow& flow, const Manner& manner);

  // Whether a node can be computed within the kernels that read it.
  bool is_fusible(const Tensor& first) const;
  // XLA computes a value anew for each of its uses, unless that would read more than this.
  double repeatable_bytes(const Tensor& x) const;
  // Whether it is an all-gather's result that a GPU lays out with another axis outermost.
  bool is_gathered_crosswise(const Tensor& x) const;
  // cuDNN takes only its own layout, and a batched matmul needs its batch outermost.
  static bool needs_own_layout(const Node& node);
  // Whether XLA's one loop over the elements would take in all of a value's readers.
  bool stays_in_one_kernel(const Tensor& x) const;
  // A matmul's result, and then each that a GPU computes from it before it stores the last.
  Tensors epilogue_of(const Tensor& matmul) const;
  // Whether a GPU runs it only when its result is needed.
  bool waits_for_its_reader(const Node& node) const;
  // Adds to a node's own kernel what decides its place on a GPU, and what XLA does around it.
  void describe_for_gpu(const Tensor& first, Kernel& kernel) const;

 private:
  bool extends_epilogue(const Node& reader, const Tensor& x, const Tensor& matmul) const;

  const Dataflow& flow_;
  const Manner& manner_;
  bool has_counted_loops_ = false;
};

// Chooses the heading under which each of a program's values is reported.
class ValueUses {
 public:
  explicit ValueUses(const Program& program);

  const std::vector<Value>& inputs() const { return inputs_; }
  Use of_result(const Tensor& x, Activity writer, const Dataflow& flow) const;
  // What passes a barrier of the backward pass was kept for it, or is a gradient.
  static std::optional<Use> between_layers(const Node& barrier, int operand, const Dataflow& flow);

 private:
  std::vector<Value> inputs_;
  std::vector<Shape> weight_shapes_;
};

}  // namespace weft::plan
