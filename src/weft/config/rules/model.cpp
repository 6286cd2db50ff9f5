// The model's sizes, and what it keeps for the backward pass.
#include <bit>

#include "weft/base/arithmetic.h"
#include "weft/config/rules.h"

namespace weft {
namespace {

// Each doubling of the scale doubles, in turn, heads and MLP width, then the embedding, then depth.
void derive_sizes(DraftConfig& config) {
  const auto scale = static_cast<uint64_t>(config.integer("global_parameter_scale"));
  config.require(std::has_single_bit(scale), {"global_parameter_scale"},
                 "it must be a power of two; for other sizes, set the base_* keys");
  const int doublings = std::countr_zero(scale);
  const auto grow = [&](const std::string& key, int head_start) {
    const int64_t base = config.integer("base_" + key);
    config.derive(key, base < 0 ? base : base << (doublings + head_start) / 3);
  };
  for (const char* key : {"num_query_heads", "num_kv_heads", "mlp_dim", "moe_mlp_dim"})
    grow(key, 2);
  grow("emb_dim", 1);
  grow("num_decoder_layers", 0);
  config.require(config.integer("num_query_heads") % config.integer("num_kv_heads") == 0,
                 {"base_num_query_heads", "base_num_kv_heads"},
                 "the key and value heads must divide the query heads");
}

void derive_custom_remat(DraftConfig& config) {
  constexpr const char* kTensors =
      "decoder_layer_input context mlpwi mlpwi_0 mlpwi_1 mlpwo moe_mlpwi_0 moe_mlpwi_1 moe_mlpwo "
      "query_proj key_proj value_proj query_wa_proj kv_wa_proj mla_kv mla_q qkv_proj attention_out "
      "out_proj moe_routed_output ulysses_qkv";
  const bool is_custom = config.text("remat_policy") == "custom";
  Strings on_device;
  Strings offloaded;
  for (const std::string& tensor : split(kTensors, ' ')) {
    if (config.text(tensor) == "device") on_device.push_back(tensor);
    if (config.text(tensor) == "offload") offloaded.push_back(tensor);
    if (!is_custom && config.origin(tensor).is_changed) {
      config.warn(config.cite(tensor) + " has no effect without remat_policy=custom");
    }
  }
  if (!is_custom) return;
  config.require(config.text("decoder_layer_input") != "remat", {"decoder_layer_input"},
                 "a layer is recomputed from its input, so choose device or offload");
  config.derive("tensors_on_device", on_device);
  config.derive("tensors_to_offload", offloaded);
}

}  // namespace

void derive_model(DraftConfig& config) {
  derive_sizes(config);
  derive_custom_remat(config);
  config.require(!config.value("mlp_activations").empty(), {"mlp_activations"},
                 "name at least one");
  for (const char* cap : {"attn_logits_soft_cap", "final_logits_soft_cap"}) {
    if (config.value(cap) == 0) config.derive(cap, nullptr);
  }
  config.require(config.text("mu_dtype").empty() || config.text("opt_type") != "adam_pax",
                 {"mu_dtype", "opt_type"},
                 "this optimizer keeps its mean in weight_dtype; remove mu_dtype");
  if (config.text("mu_dtype").empty()) config.derive("mu_dtype", config.text("weight_dtype"));

  const int64_t page = config.integer("pagedattn_tokens_per_page");
  if (config.require(page > 0, {"pagedattn_tokens_per_page"}, "it must be positive") &&
      config.integer("pagedattn_max_pages_per_group") <= 0) {
    config.derive("pagedattn_max_pages_per_group",
                  ceil_div(config.integer("max_target_length"), page));
  }
}

}  // namespace weft
