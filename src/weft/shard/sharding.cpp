#include "weft/shard/sharding.h"

#include <algorithm>
#include <numeric>

#include "weft/base/error.h"
#include "weft/config/adapter_keys.h"
#include "weft/io/json.h"

namespace weft {
namespace {

// The names in a value that is one name, none, or lists of them.
Strings names_in(const Json& value) {
  Strings names;
  if (value.is_string()) names.push_back(value.get<std::string>());
  for (const Json& item : value.is_array() ? value : Json::array()) {
    for (std::string& name : names_in(item)) names.push_back(std::move(name));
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

}  // namespace

bool balances_context(const Config& config) {
  if (is_ulysses(config)) return true;
  // LoRA's dropout draws a number for each place in a row.
  const bool needs_row_order = adapter_dropout_rate(config) > 0 || config.flag("moba") ||
                               config.integer("mtp_num_layers") > 0 ||
                               config.real("capacity_factor") > 0 ||
                               contains({"qwen3_next", "qwen3_5"}, config.text("decoder_block"));
  return config.flag("context_parallel_load_balance") && !needs_row_order;
}

Sharding::Sharding(const Config& config, const Target& target)
    : target_(target),
      mesh_(config),
      context_(mesh_.mask(
          {"context", "context_autoregressive", experts_split_rows(config) ? "expert" : ""})),
      uses_ring_(contains({"ring", "usp"}, config.text("context_parallel_strategy"))),
      uses_ring_of_experts_(config.flag("use_ring_of_experts")),
      ragged_buffer_factor_(config.real("ragged_buffer_factor")),
      token_order_(balances_context(config) && !is_ulysses(config)
                       ? config.text("context_parallel_reorder_strategy")
                       : ""),
      pipeline_{config.integer("num_pipeline_microbatches"),
                config.flag("pipeline_delay_activation_forwarding") ? 2 : 1,
                config.flag("pipeline_fsdp_ag_once")} {
  for (const Json& rule : config.value("logical_axis_rules")) {
    Strings axes = names_in(rule[1]);
    // Outside the pipeline, its stages share out the batch.
    if (contains(axes, "data") && !contains(axes, "stage")) axes.emplace_back("stage");
    if (experts_split_rows(config)) move_experts_to_length(rule[0], axes);
    for (const std::string& axis : ulysses_axes(config)) move_to_heads(axis, rule[0], axes);
    rules_.push_back({rule[0].get<std::string>(), std::move(axes)});
  }
  const Axis rows = {"rows"};
  const Strings logical = config.strings("input_data_sharding_logical_axes");
  input_rows_ = layout({rows(1)}, {logical.empty() ? "" : logical[0]}).of(rows) &
                mesh_.mask(names_in(config.value("data_sharding")));
}

std::string Sharding::name_with_rule(const std::string& alternatives) const {
  const Strings names = split(alternatives, '|');
  for (const std::string& name : names) {
    if (std::any_of(rules_.begin(), rules_.end(),
                    [&](const Rule& rule) { return rule.name == name; }))
      return name;
  }
  return names.empty() ? "" : names[0];
}

Layout Sharding::layout(const Shape& shape, const Strings& logical_names) const {
  Strings open;
  for (const std::string& alternatives : logical_names)
    open.push_back(name_with_rule(alternatives));
  Layout result;
  Strings taken;
  for (const Rule& rule : rules_) {
    const auto named = std::find(open.begin(), open.end(), rule.name);
    const bool is_free =
        std::none_of(rule.mesh_axes.begin(), rule.mesh_axes.end(),
                     [&](const std::string& axis) { return contains(taken, axis); });
    if (rule.name.empty() || named == open.end() || !is_free) continue;
    result.assign(mesh_.mask(rule.mesh_axes), shape[static_cast<int>(named - open.begin())].axis);
    taken.insert(taken.end(), rule.mesh_axes.begin(), rule.mesh_axes.end());
    named->clear();
  }
  return result;
}

std::string Sharding::describe_rules(const std::string& logical_name) const {
  const std::string name = name_with_rule(logical_name);
  Strings found;
  for (const Rule& rule : rules_) {
    if (rule.name == name)
      found.push_back(fmt::format("[{}, [{}]]", name, join(rule.mesh_axes, ", ")));
  }
  return found.empty() ? "no rule for " + name : join(found, " or ");
}

std::vector<int64_t> Sharding::token_order(int64_t length) const {
  std::vector<int64_t> order(length);
  std::iota(order.begin(), order.end(), 0);
  const int64_t ways = mesh_.size(context());
  if (ways == 1 || token_order_.empty()) return order;
  // Device i gets every ith token, or else the ith chunk from each end.
  const auto device_of = [&](int64_t position) {
    return token_order_ == "striped"
               ? position % ways
               : std::min(position, length - 1 - position) * 2 * ways / length;
  };
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return device_of(a) < device_of(b); });
  return order;
}

int64_t Sharding::token_run(int64_t length) const {
  const int64_t ways = mesh_.size(context());
  if (ways == 1 || token_order_.empty()) return length;
  return token_order_ != "striped" && length % (2 * ways) == 0 ? length / (2 * ways) : 1;
}

}  // namespace weft
