// Gives rules to the mesh axes that are in use and that no rule mentions.
#include <algorithm>

#include "weft/config/rules.h"

namespace weft {
namespace {

bool mentions(const Json& rule, const std::string& axis) {
  return std::any_of(rule[1].begin(), rule[1].end(),
                     [&](const Json& name) { return name == axis; });
}

// Whether `axis` belongs in `rule`.
bool joins(const std::string& axis, const Json& rule) {
  const auto name = rule[0].get<std::string>();
  if (axis ==
      "tensor_transpose") {  // Like tensor, but an MLP's weights are split along the embedding.
    return name == "embed" || (mentions(rule, "tensor") && !name.starts_with("mlp"));
  }
  if (axis == "sequence") {  // Like context, but attention is split by heads.
    const bool is_attention_length =
        name.find("length") != std::string::npos && name.find("attn") != std::string::npos;
    return name == "activation_heads" || name == "activation_kv_heads" ||
           (mentions(rule, "context") && !is_attention_length);
  }
  return mentions(rule, "context");
}

}  // namespace

void derive_logical_rules(Config& config) {
  Json rules = config.value("logical_axis_rules");
  for (const char* axis :
       {"sequence", "tensor_transpose", "context_autoregressive", "context_usp_ulysses"}) {
    const bool has_rule = std::any_of(rules.begin(), rules.end(),
                                      [&](const Json& rule) { return mentions(rule, axis); });
    if (has_rule || mesh_size(config, axis) == 1) continue;
    for (Json& rule : rules) {
      if (!joins(axis, rule)) continue;
      if (rule[1].is_string()) rule[1] = Json::array({rule[1]});
      if (rule[1].is_array()) rule[1].push_back(axis);
    }
  }
  config.derive("logical_axis_rules", rules);
}

}  // namespace weft
