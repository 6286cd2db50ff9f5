#include <map>

#include "weft/job/options/step.h"

namespace weft {
namespace {

// Without quantization, several of MaxText's policies are the same.
Strings kept_by(const std::string& policy) {
  static const std::map<std::string, std::string> kKept = {
      {"minimal_with_context", "qkv_proj context out_proj mlpwi mlpwo"},
      {"minimal_flash", "qkv_proj context out_proj mlpwi mlpwo"},
      {"minimal_with_context_and_quantization", "qkv_proj context out_proj mlpwi mlpwo"},
      {"minimal", "qkv_proj out_proj mlpwi mlpwo"},
      {"minimal_with_quantization", "qkv_proj out_proj mlpwi mlpwo"},
      {"minimal_offloaded", "qkv_proj out_proj mlpwi mlpwo"},
      {"save_dot_with_context_except_mlp", "qkv_proj context out_proj"},
      {"save_dot_except_mlpwi", "qkv_proj out_proj mlpwo"},
      {"save_dot_except_mlp", "qkv_proj out_proj"},
      {"save_qkv_proj", "qkv_proj"},
      {"qkv_proj_offloaded", "qkv_proj"},
      {"save_out_proj", "out_proj"}};
  return policy == "full" ? Strings() : split(kKept.at(policy), ' ');
}

Strings with_synonyms(Strings names) {
  if (contains(names, "ulysses_qkv")) names.emplace_back("qkv_proj");
  if (contains(names, "moe_routed_output")) names.emplace_back("moe_mlpwo");
  if (contains(names, "qkv_proj"))
    names.insert(names.end(), {"query_proj", "key_proj", "value_proj"});
  if (contains(names, "attention_out")) names.emplace_back("context");
  return names;
}

}  // namespace

std::vector<NamedRemat> remat_candidates(const Config& config, const Target& target) {
  Strings names = {config.text("remat_policy")};
  if (names[0] == "auto")
    names = {"none", "minimal_with_context", "save_dot_with_context_except_mlp", "save_qkv_proj",
             "full"};
  std::vector<NamedRemat> candidates;
  for (const std::string& name : names)
    candidates.push_back({name, remat_policy_named(name, config, target)});
  return candidates;
}

RematPolicy remat_policy_named(const std::string& name, const Config& config,
                               const Target& target) {
  if (name == "none") return {};
  const bool is_custom = name == "custom";
  RematPolicy policy = RematPolicy::keeping_only(
      with_synonyms(is_custom ? config.strings("tensors_on_device") : kept_by(name)));
  if (is_custom) {
    policy.offloaded_names = with_synonyms(config.strings("tensors_to_offload"));
    for (const std::string& tensor : policy.offloaded_names) policy.kept_names.push_back(tensor);
  } else if (name.ends_with("_offloaded")) {
    policy.offloaded_names = policy.kept_names;
  }
  if (!target.has_host_memory) policy.offloaded_names.clear();
  return policy;
}

}  // namespace weft
