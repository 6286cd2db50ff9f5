#pragma once

#include <string>
#include <vector>

#include "weft/graph/target.h"
#include "weft/nn/traits.h"
#include "weft/shard/layout.h"

namespace weft {

struct PipelineOptions {
  int64_t microbatches = 1;
  int64_t delay = 1;  // Ticks that an activation takes to reach the next stage.
  bool gathers_once = false;
};

struct ShardingOptions {
  // One of logical_axis_rules.
  struct Rule {
    std::string name;
    Strings mesh_axes;
  };
  // How context parallelism deals out a row's tokens.
  enum class TokenOrder { kInOrder, kDualChunkSwap, kStriped };

  MeshOptions mesh;
  std::vector<Rule> rules;
  std::string input_rows;  // The logical axis of a batch's rows, and the mesh axes open to it.
  Strings input_axes;
  Strings context_axes;
  TokenOrder token_order = TokenOrder::kInOrder;  // For a model that allows it.
  bool uses_ring = false;
  bool uses_ulysses = false;  // Alone, so that attention is split by heads and not by tokens.
  bool uses_ring_of_experts = false;
  double ragged_buffer_factor = 0;
  PipelineOptions pipeline;

  // For Placement.
  bool offloads_parameters = false;
  bool offloads_optimizer = false;
  bool shards_optimizer_over_data = false;  // ZeRO-1.
  bool logs_layouts = false;
  double tolerance = 1;  // The share of the parameters that may be left unsharded.
};

// The mesh, and how to lay a model's values on it.
class Sharding {
 public:
  // Tokens stay in order unless the model's traits, from traits_of(), show that they need not.
  explicit Sharding(ShardingOptions options, const Target& target = {},
                    const ModelTraits& traits = {.needs_token_order = true});

  const ShardingOptions& options() const { return options_; }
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
  // Whether each of those devices has as much attention to do: by heads, or by reordered tokens.
  bool balances_context() const;

  // For each place in a row, the position of the token that goes there. With load balancing, every
  // context device gets early and late tokens alike, and so an equal share of causal attention.
  std::vector<int64_t> token_order(int64_t length) const;
  // That order is made of runs of this many consecutive tokens.
  int64_t token_run(int64_t length) const;

 private:
  std::string name_with_rule(const std::string& alternatives) const;

  ShardingOptions options_;
  Target target_;
  Mesh mesh_;
  MeshMask input_rows_ = 0;
  MeshMask context_;
};

}  // namespace weft
