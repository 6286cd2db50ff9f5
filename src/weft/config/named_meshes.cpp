#include "weft/config/named_meshes.h"

#include <array>
#include <optional>

#include "weft/config/builtin.h"
#include "weft/config/key_table.h"
#include "weft/io/json.h"

namespace weft {
namespace {

struct MeshRole {
  const char* column;
  const char* logical_axes;
};

// Where two axes of a weight want the same mesh axis, the earlier role gets it.
constexpr std::array<MeshRole, 14> kMeshRoles = {
    {{"batch", "activation_batch activation_batch_attn activation_embed_and_logits_batch"},
     {"length", "activation_length activation_length_attn activation_norm_length"},
     {"tensor",
      "activation_heads activation_kv_heads activation_embed activation_mlp vocab heads q_heads "
      "kv_heads cache_heads norm"},
     {"mlp", "mlp gdn_head"},
     {"experts", "exp"},
     {"dispatch", "activation_exp"},
     {"expert_mlp", "mlp_moe"},
     {"expert_embed", "embed_moe"},
     {"router", "embed_router"},
     {"vocabulary", "embed_vocab embed_gdn"},
     {"latent", "q_lora kv_lora"},
     {"latent_width", "q_lora_up_proj kv_lora_up_proj"},
     {"attention", "embed_attn"},
     {"dense", "embed"}}};

Json rules_of_mesh(const TableRow& mesh) {
  Json rules = Json::array();
  Strings replaced;
  for (const auto& [column, logical_axes] : kMeshRoles) {
    if (mesh.at(column) == "usual") continue;
    for (const std::string& name : split(logical_axes, ' ')) {
      Strings axes = mesh.at(column) == "none" ? Strings() : split(mesh.at(column), ' ');
      replaced.push_back(name);
      rules.push_back(Json::array({name, axes}));
      // For a weight whose other axis has taken that one.
      if (std::erase(axes, "fsdp_transpose") > 0) rules.push_back(Json::array({name, axes}));
    }
  }
  for (const Json& rule : parse_json(find_key("logical_axis_rules")->default_json)) {
    if (!contains(replaced, rule[0].get<std::string>())) rules.push_back(rule);
  }
  return rules;
}

std::optional<TableRow> mesh_named(const std::string& name) {
  for (const TableRow& mesh : builtin_table("meshes.tsv")) {
    if (mesh.at("name") == name) return mesh;
  }
  return std::nullopt;
}

}  // namespace

void apply_named_mesh(Config& config) {
  const std::optional<TableRow> mesh = mesh_named(config.text("custom_mesh_and_rule"));
  if (!mesh) return;
  const auto replace = [&](const char* key, const Json& value) {
    const Origin& origin = config.origin(key);
    if (origin.is_changed && origin.layer != Layer::kPreset && config.value(key) != value)
      config.warn(config.cite(key) + " has no effect beside " +
                  config.cite("custom_mesh_and_rule"));
    config.derive(key, value);
  };
  replace("logical_axis_rules", rules_of_mesh(*mesh));
  if (const std::string& length = mesh->at("length"); length != "none")
    replace("context_sharding", length == "expert" ? "expert" : "context");
  // Most of these copy some weights on purpose.
  if (!config.is_set("sharding_tolerance")) config.derive("sharding_tolerance", 1.0);
  if (mesh->at("axes") == "usual") return;
  const Json axes = split(mesh->at("axes"), ' ');
  replace("mesh_axes", axes);
  replace("data_sharding", Json::array({axes}));
}

Config with_evaluation_rules(Config config) {
  const std::optional<TableRow> mesh = mesh_named(config.text("custom_mesh_and_rule_for_eval"));
  if (!mesh) return config;
  config.derive("logical_axis_rules", rules_of_mesh(*mesh));
  config.derive("expert_shard_attention_option",
                mesh->at("length") == "expert" ? "context" : "fsdp");
  return config;
}

Strings expert_axes(const Config& config) {
  Strings axes = {"expert"};
  for (const Json& rule : config.value("logical_axis_rules")) {
    if (rule[0] != "activation_exp") continue;
    for (const Json& axis : rule[1]) {
      if (axis.is_string() && !contains(axes, axis.get<std::string>())) axes.push_back(axis);
    }
    break;
  }
  return axes;
}

}  // namespace weft
