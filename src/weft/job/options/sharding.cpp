#include "weft/job/options/sharding.h"

#include "weft/config/fine_tuning.h"
#include "weft/io/json.h"

namespace weft {
namespace {

// The names in a value that is one name, none, or lists of them.
Strings mesh_axes_in(const Json& value) {
  Strings names;
  if (value.is_string()) names.push_back(value.get<std::string>());
  for (const Json& item : value.is_array() ? value : Json::array()) {
    for (std::string& name : mesh_axes_in(item)) names.push_back(std::move(name));
  }
  return names;
}

bool experts_split_rows(const Config& config) {
  return config.text("expert_shard_attention_option") == "context";
}

// The `expert` axis then splits activations wherever `context` does, and not by their batch.
void move_experts_to_length(const std::string& name, Strings& axes) {
  if (!name.starts_with("activation")) return;
  if (name.find("batch") != std::string::npos) std::erase(axes, "expert");
  if (contains(axes, "context") && !contains(axes, "expert")) axes.emplace_back("expert");
}

bool is_ulysses(const Config& config) {
  return config.text("context_parallel_strategy") == "ulysses";
}

// The mesh axes that split a row outside attention, and its heads within.
Strings ulysses_axes(const Config& config) {
  if (config.text("context_parallel_strategy") == "usp") return {"context_usp_ulysses"};
  if (!is_ulysses(config)) return {};
  return experts_split_rows(config) ? Strings{"context", "expert"} : Strings{"context"};
}

void move_to_heads(const std::string& axis, const std::string& name, Strings& axes) {
  if (name == "activation_length_attn" || name == "activation_attn_length") std::erase(axes, axis);
  if ((name == "activation_heads" || name == "activation_kv_heads") && !contains(axes, axis))
    axes.push_back(axis);
}

std::vector<ShardingOptions::Rule> logical_rules_of(const Config& config) {
  std::vector<ShardingOptions::Rule> rules;
  for (const Json& rule : config.value("logical_axis_rules")) {
    Strings axes = mesh_axes_in(rule[1]);
    // Outside the pipeline, its stages share out the batch.
    if (contains(axes, "data") && !contains(axes, "stage")) axes.emplace_back("stage");
    if (experts_split_rows(config)) move_experts_to_length(rule[0], axes);
    for (const std::string& axis : ulysses_axes(config)) move_to_heads(axis, rule[0], axes);
    rules.push_back({rule[0].get<std::string>(), std::move(axes)});
  }
  return rules;
}

// LoRA's dropout draws a number for each place in a row. A capacity factor keeps the order even
// where no expert drops a token, or such runs would resume with other bits.
ShardingOptions::TokenOrder token_order_of(const Config& config) {
  using Order = ShardingOptions::TokenOrder;
  if (!config.flag("context_parallel_load_balance") || is_ulysses(config) ||
      adapter_dropout_rate(config) > 0 || config.real("capacity_factor") > 0)
    return Order::kInOrder;
  return config.text("context_parallel_reorder_strategy") == "striped" ? Order::kStriped
                                                                       : Order::kDualChunkSwap;
}

}  // namespace

MeshOptions mesh_options(const Config& config) {
  MeshOptions mesh = {config.integer("num_target_devices")};
  // Devices are numbered slice by slice, and along mesh_axes within and between slices.
  for (const char* network : {"dcn_mesh", "ici_mesh"}) {
    for (const std::string& axis : config.strings("mesh_axes"))
      mesh.extents.push_back({axis, config.value(network).value(axis, int64_t{1})});
  }
  // These split the experts over both, and gather them along fsdp.
  mesh.nests_fsdp_within_experts =
      contains({"shard-exp-on-fsdp", "expert-on-fsdp-ep"}, config.text("custom_mesh_and_rule"));
  return mesh;
}

ShardingOptions sharding_options(const Config& config) {
  const Strings input_names = config.strings("input_data_sharding_logical_axes");
  return {.mesh = mesh_options(config),
          .rules = logical_rules_of(config),
          .input_rows = input_names.empty() ? "" : input_names[0],
          .input_axes = mesh_axes_in(config.value("data_sharding")),
          .context_axes = {"context", "context_autoregressive",
                           experts_split_rows(config) ? "expert" : ""},
          .token_order = token_order_of(config),
          .uses_ring = contains({"ring", "usp"}, config.text("context_parallel_strategy")),
          .uses_ulysses = is_ulysses(config),
          .uses_ring_of_experts = config.flag("use_ring_of_experts"),
          .ragged_buffer_factor = config.real("ragged_buffer_factor"),
          .pipeline = {config.integer("num_pipeline_microbatches"),
                       config.flag("pipeline_delay_activation_forwarding") ? 2 : 1,
                       config.flag("pipeline_fsdp_ag_once")},
          .offloads_parameters = config.flag("parameter_memory_host_offload"),
          .offloads_optimizer = config.flag("optimizer_memory_host_offload"),
          .shards_optimizer_over_data = config.flag("shard_optimizer_over_data"),
          .logs_layouts = config.flag("debug_sharding"),
          .tolerance = config.real("sharding_tolerance")};
}

}  // namespace weft
