#pragma once

#include <string>
#include <vector>

#include "weft/graph/target.h"
#include "weft/shard/layout.h"

namespace weft {

// Whether each of a row's devices has as much attention to do: by heads, or by reordered tokens.
bool balances_context(const Config& config);

struct PipelineOptions {
  int64_t microbatches = 1;
  int64_t delay = 1;  // Ticks that an activation takes to reach the next stage.
  bool gathers_once = false;
};

// The mesh, and the configuration's choices of how to lay values on it.
class Sharding {
 public:
  explicit Sharding(const Config& config, const Target& target = {});

  const Target& target() const { return target_; }

  const Mesh& mesh() const { return mesh_; }

  // By logical_axis_rules: each axis takes the first rule for its name whose mesh axes are all
  // free.
  Layout layout(const Shape& shape, const Strings& logical_names) const;
  // The rules that bear on a name, for messages.
  std::string describe_rules(const std::string& logical_name) const;

  // The mesh axes over which the rows of an input batch are spread.
  MeshMask input_rows() const { return input_rows_; }
  // The mesh axes that split a row's queries, while each query needs all of its keys.
  MeshMask context() const { return context_; }
  bool uses_ring() const { return uses_ring_; }
  bool uses_ring_of_experts() const { return uses_ring_of_experts_; }
  double ragged_buffer_factor() const { return ragged_buffer_factor_; }
  const PipelineOptions& pipeline() const { return pipeline_; }

  // For each place in a row, the position of the token that goes there. With load balancing, every
  // context device gets early and late tokens alike, and so an equal share of causal attention.
  std::vector<int64_t> token_order(int64_t length) const;
  // That order is made of runs of this many consecutive tokens.
  int64_t token_run(int64_t length) const;

 private:
  struct Rule {
    std::string name;
    Strings mesh_axes;
  };

  std::string name_with_rule(const std::string& alternatives) const;

  Target target_;
  Mesh mesh_;
  std::vector<Rule> rules_;
  MeshMask input_rows_ = 0;
  MeshMask context_;
  bool uses_ring_;
  bool uses_ring_of_experts_;
  double ragged_buffer_factor_;
  std::string token_order_;
  PipelineOptions pipeline_;
};

}  // namespace weft
