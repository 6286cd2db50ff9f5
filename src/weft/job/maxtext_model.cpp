#include "weft/job/maxtext_model.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/config/load.h"
#include "weft/config/values.h"
#include "weft/job/options/model.h"
#include "weft/models/keys.h"

namespace weft {
namespace {

using ScanForm = LayerScan::Form;

// By decoder_block.
const std::map<std::string, ScanForm> kMaxTextFamilies = {
    {"default", ScanForm::kPlain},        {"simple", ScanForm::kPlain},
    {"simple_mlp", ScanForm::kPlain},     {"llama2", ScanForm::kPlain},
    {"mistral", ScanForm::kPlain},        {"mixtral", ScanForm::kPlain},
    {"gemma", ScanForm::kPlain},          {"gemma2", ScanForm::kPlain},
    {"qwen2", ScanForm::kPlain},          {"qwen3", ScanForm::kPlain},
    {"qwen3_moe", ScanForm::kPlain},      {"gpt3", ScanForm::kPlain},
    {"deepseek", ScanForm::kPlain},       {"gemma3", ScanForm::kCycles},
    {"gpt_oss", ScanForm::kCycles},       {"llama4", ScanForm::kCycles},
    {"olmo3", ScanForm::kCycles},         {"envy", ScanForm::kCycles},
    {"qwen3_5", ScanForm::kNestedCycles}, {"qwen3_next", ScanForm::kNestedCycles}};

constexpr const char* kCycleKey = "inhomogeneous_layer_cycle_interval";

class MaxTextFitter {
 public:
  explicit MaxTextFitter(const Config& config) : config_(config), keys_(config) {
    ModelKeys read(config);
    model_ = read_model(read);
    if (!kMaxTextFamilies.contains(model_.block))
      fail("{}: MaxText has no such family", config.cite("decoder_block"));
    // MaxText might read what this family does not.
    for (const Key* key : read.changed(false))
      keys_.derive(key->name, parse_json(key->default_json));
    preset_ =
        load_config({.arguments = {"model_name=" + preset_name()}, .is_without_devices = true});
  }

  MaxTextModel fit() {
    check_own_keys();
    check_layers();
    const LayerScan scan = choose_scan();
    problems_.raise_if_any(
        "MaxText would compute another model from these weights. To export them all the same, add "
        "the settings shown");
    spell_out_layers();
    return {scan, arguments(scan)};
  }

 private:
  // MaxText tests model_name for what Weft has keys or families for.
  std::string preset_name() const {
    if (model_.block == "gemma3") {
      const int64_t given = config_.integer("query_scale_dim");
      return given == -1 || given == model_.embed / model_.attention.heads ? "gemma3-27b"
                                                                           : "gemma3-4b";
    }
    if (model_.block == "olmo3") return "olmo3-7b";
    const bool is_v3 = model_.block == "deepseek" && config_.flag("use_deepseek_routing");
    return is_v3 ? "deepseek3-671b" : "default";
  }

  void refuse(const std::string& key, const Json& theirs, std::string_view reason) {
    problems_.add("{}={}: {}; add {}={}", key, config_.display(key), reason, key,
                  format_value(theirs));
  }

  void check_own_keys() {
    for (const std::string& key : model_keys_of_weft_alone()) {
      Config theirs = config_;
      theirs.derive(key, preset_.value(key));
      const ModelOptions other = model_options(theirs);
      if (other.layers != model_.layers || other.logits_soft_cap != model_.logits_soft_cap)
        refuse(key, preset_.value(key), "MaxText has no such setting");
    }
  }

  // Where MaxText has the key, and does not do what it says.
  void check_layers() {
    const std::string& block = model_.block;
    if (model_.vision) refuse("use_multimodal", false, "a vision tower is not exported");
    if (contains({"local_sliding", "chunk"}, keys_.text("attention_type")))
      refuse("attention_type", "global", "MaxText ignores it in this family");
    constexpr double kGemmaEpsilon = 1e-6;
    if (block.starts_with("gemma") && model_.norm_epsilon != static_cast<float>(kGemmaEpsilon))
      refuse("normalization_layer_epsilon", kGemmaEpsilon, "MaxText's Gemma layers ignore it");

    const bool is_hybrid = kMaxTextFamilies.at(block) == ScanForm::kNestedCycles;
    if (is_hybrid && model_.rope.linear_scaling != 1)
      refuse("rope_linear_scaling_factor", 1, "MaxText ignores it in this family");
    if (config_.text("rope_type") != "default") {
      if (is_hybrid) refuse("rope_type", "default", "MaxText has no other for this family");
      if (model_.local_rope && *model_.local_rope != model_.rope)
        refuse("rope_type", "default", "with it, MaxText has one RoPE for all layers");
    }

    const RouterOptions& router = model_.mixture.router;
    if (block == "llama4" && router.picks != 1)
      refuse("num_experts_per_tok", 1, "MaxText's Llama 4 routes a token to one expert");
    if (block != "deepseek" || config_.flag("use_deepseek_routing")) return;
    if (router.group_picks < router.groups)
      refuse("n_routing_groups", -1, "MaxText has groups only in DeepSeek 3's routing");
    if (router.bias == RouterOptions::Bias::kSteering)
      refuse("routed_bias_update_rate", 0, "MaxText would add the bias to the experts' weights");
  }

  LayerScan choose_scan() {
    const ScanForm form = kMaxTextFamilies.at(model_.block);
    const int64_t layers = std::ssize(model_.layers);
    const int64_t cycle = std::ssize(model_.cycle);
    // Gemma 3 has its own constant, and like the hybrids may end within a cycle.
    const bool has_own_cycle = model_.block == "gemma3";
    keys_.derive(kCycleKey, has_own_cycle ? 1 : cycle);
    if (!config_.flag("scan_layers")) return {};
    if (form != ScanForm::kCycles || has_own_cycle || layers % cycle == 0)
      return {form, cycle, layers};
    if (config_.is_set("scan_layers")) {
      refuse("scan_layers", false,
             fmt::format("MaxText scans only whole cycles of {} layers", cycle));
    }
    return {};
  }

  // MaxText must be told what Weft takes from the family, or from other keys.
  void spell_out_layers() {
    if (model_.latent.heads > 0) {
      keys_.derive("attention_type", "mla");
      keys_.derive("base_num_kv_heads", config_.value("base_num_query_heads"));
    }
    if (!model_.has_experts()) return;
    const Json& width = config_.value(
        model_.mixture.width == model_.mlp.width ? "base_mlp_dim" : "base_moe_mlp_dim");
    keys_.derive("base_moe_mlp_dim", width);
    if (std::ranges::all_of(model_.layers,
                            [](const LayerSpec& layer) { return layer.experts.has_value(); }))
      keys_.derive("base_mlp_dim", width);
  }

  Strings arguments(const LayerScan& scan) const {
    Strings words = {fmt::format("scan_layers={}", scan.form != ScanForm::kUnscanned)};
    if (const std::string name = preset_name(); name != "default")
      words.insert(words.end(), {"model_name=" + name, "override_model_config=true"});
    for (const Key& key : all_keys()) {
      if (key.kind != KeyKind::kSupported || key.role != KeyRole::kModel ||
          key.has(KeyTag::kImages) || contains(model_keys_of_weft_alone(), key.name))
        continue;
      const Json& value = keys_.value(key.name);
      // MaxText would take nothing after the sign for None.
      if (value != preset_.value(key.name) || key.name == "decoder_block")
        words.push_back(key.name + '=' + (value == Json("") ? "\"\"" : format_value(value)));
    }
    if (model_.attention.fuses_projections) words.emplace_back("fused_qkv=true");
    return words;
  }

  const Config& config_;
  Config keys_;    // As MaxText must be given them.
  Config preset_;  // What it has without arguments, but for model_name.
  ModelOptions model_;
  Problems problems_;
};

}  // namespace

Strings model_keys_of_weft_alone() {
  return {"global_attention_interval", "imported_query_scale",     "latent_norm_epsilon",
          "local_rope_scaling",        "normalize_routed_weights", "query_scale_dim",
          "rope_attention_factor",     "rope_scale_factor",        "rope_scale_few_turns",
          "rope_scale_first_length",   "rope_scale_many_turns",    "shared_intermediate_size",
          "soft_cap_untied_logits",    "step_as_transformers",     "use_deepseek_routing"};
}

MaxTextModel maxtext_model(const Config& config) { return MaxTextFitter(config).fit(); }

}  // namespace weft
