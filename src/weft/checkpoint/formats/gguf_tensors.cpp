// llama.cpp's tensors are mostly Transformers', renamed. This holds the names and the exceptions.
#include "weft/checkpoint/formats/gguf_tensors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/base/arithmetic.h"

namespace weft {
namespace {

using Indices = std::vector<int64_t>;

constexpr std::string_view kGgufEmbedding = "token_embd.weight";
constexpr std::string_view kGgufOutput = "output.weight";

// By the end of the name of Transformers' module. The first that matches holds.
constexpr std::pair<std::string_view, std::string_view> kGgufModules[] = {
    {".embed_tokens", "token_embd"},
    {".wte", "token_embd"},
    {".wpe", "position_embd"},
    {"model.norm", "output_norm"},
    {".ln_f", "output_norm"},
    {"lm_head", "output"},
    {".input_layernorm", "attn_norm"},
    {".ln_1", "attn_norm"},
    {".post_attention_layernorm", "ffn_norm"},
    {".pre_feedforward_layernorm", "ffn_norm"},
    {".ln_2", "ffn_norm"},
    {".post_feedforward_layernorm", "post_ffw_norm"},
    {".q_proj", "attn_q"},
    {".k_proj", "attn_k"},
    {".v_proj", "attn_v"},
    {".c_attn", "attn_qkv"},
    {".o_proj", "attn_output"},
    {".attn.c_proj", "attn_output"},
    {".q_norm", "attn_q_norm"},
    {".k_norm", "attn_k_norm"},
    {".sinks", "attn_sinks.weight"},
    {".q_a_proj", "attn_q_a"},
    {".q_a_layernorm", "attn_q_a_norm"},
    {".q_b_proj", "attn_q_b"},
    {".kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {".kv_a_layernorm", "attn_kv_a_norm"},
    {".kv_b_proj", "attn_kv_b"},
    {".in_proj_qkv", "attn_qkv"},
    {".in_proj_z", "attn_gate"},
    {".in_proj_ba", "ssm_ba"},
    {".in_proj_b", "ssm_beta"},
    {".in_proj_a", "ssm_alpha"},
    {".conv1d", "ssm_conv1d"},
    {".A_log", "ssm_a"},
    {".dt_bias", "ssm_dt.bias"},
    {".linear_attn.norm", "ssm_norm"},
    {".out_proj", "ssm_out"},
    {".gate_proj", "ffn_gate"},
    {".up_proj", "ffn_up"},
    {".c_fc", "ffn_up"},
    {".down_proj", "ffn_down"},
    {".mlp.c_proj", "ffn_down"},
    {".gate", "ffn_gate_inp"},
    {".router", "ffn_gate_inp"},
    {".shared_expert_gate", "ffn_gate_inp"},
    {".e_score_correction_bias", "exp_probs_b.bias"}};

// Transformers holds experts in several ways, so these go by the end of Weft's name.
constexpr std::pair<std::string_view, std::string_view> kGgufExperts[] = {
    {".wi_0", "ffn_gate_exps.weight"},  {".wi_1", "ffn_up_exps.weight"},
    {".wo", "ffn_down_exps.weight"},    {".wi_0_bias", "ffn_gate_exps.bias"},
    {".wi_1_bias", "ffn_up_exps.bias"}, {".wo_bias", "ffn_down_exps.bias"}};

// Empty if it has none.
std::string gguf_name(std::string_view theirs, const GgufForm& form) {
  const bool has_kind = theirs.ends_with(".weight") || theirs.ends_with(".bias");
  const std::string_view module = has_kind ? theirs.substr(0, theirs.rfind('.')) : theirs;
  for (const auto& [end, name] : kGgufModules) {
    if (!module.ends_with(end)) continue;
    const bool is_post = form.names_post_attention && end == ".post_attention_layernorm";
    return fmt::format("{}{}{}{}", theirs.find('*') == std::string::npos ? "" : "blk.*.",
                       is_post ? "post_attention_norm" : name,
                       theirs.find(".shared_expert") == std::string::npos ? "" : "_shexp",
                       theirs.substr(module.size()));
  }
  return "";
}

// Gives a pair llama.cpp's name, and whatever else of its layout a pair can say.
void adapt_to_gguf(TensorPair& pair, const ModelOptions& model, const GgufForm& form) {
  using Arrangement = TensorPair::Arrangement;
  for (const auto& [end, name] : kGgufExperts) {
    if (!pair.name.ends_with(end)) continue;
    const bool is_bias = name.ends_with(".bias");
    pair.their_name = fmt::format("blk.*.{}", name);
    pair.arrangement = is_bias ? Arrangement::kLinear : Arrangement::kEachExpert;
    pair.input_axes = is_bias ? 0 : 1;
    pair.part = 0;
    return;
  }
  const std::string& name = pair.their_name = gguf_name(pair.their_name, form);
  if (model.block == "qwen3_next" && name == "blk.*.ssm_ba.weight") pair.portions.clear();
  for (TensorPair::Portion& portion : pair.portions) portion.name = gguf_name(portion.name, form);
  if (pair.arrangement == Arrangement::kInputsFirst && pair.input_axes > 0)
    pair.arrangement = Arrangement::kLinear;
  if (form.pairs_neighbours) pair.is_rotated = false;
  if (form.adds_one_to_norms && name.ends_with("_norm.weight") && name != "blk.*.ssm_norm.weight")
    pair.offset -= pair.scale;
  const bool scales_queries =
      model.attention.qk_norm == QkNorm::kPerHead
          ? name == "blk.*.attn_q_norm.weight"
          : name == "blk.*.attn_q.weight" || name == "blk.*.attn_q_b.weight";
  if (scales_queries) pair.scale /= form.query_scale;
}

std::map<std::string, TensorLayouts> gguf_layouts(ModelOptions model, const GgufForm& form) {
  model.vision.reset();
  ModelOptions named = model;
  // llama.cpp cuts Qwen3-Next's input projection as Transformers cuts Qwen 3.5's.
  if (named.block == "qwen3_next") named.block = "qwen3_5";
  std::vector<TensorPair> pairs = huggingface_tensors(named);
  for (TensorPair& pair : pairs) adapt_to_gguf(pair, model, form);
  return layouts_of_pairs(model, pairs);
}

Indices first_indices(int64_t count) {
  Indices all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// From `first` on, the items are tables of so many lines and columns, with `cell` items to a cell.
template <typename Item>
void transpose_tables(std::vector<Item>& items, int64_t first, int64_t lines, int64_t columns,
                      int64_t cell = 1) {
  const int64_t size = lines * columns * cell;
  for (auto table = items.begin() + first; table != items.end(); table += size) {
    const std::vector<Item> old(table, table + size);
    for (int64_t i = 0; i < lines * columns; ++i)
      std::copy_n(&old[i * cell], cell, table + (i % columns * lines + i / columns) * cell);
  }
}

// One of llama.cpp's tensors, from one of Weft's.
struct GgufRecipe {
  bool is(std::string_view end) const { return name.ends_with(end); }

  std::string name;
  std::vector<int64_t> shape;
  // With either of these, the tensor is read whole. The edit comes second.
  Indices rows;
  std::function<void(std::vector<float>&)> edit;
};

// Latent attention's expansion is split into each head's keys, transposed, and its values.
std::vector<GgufRecipe> split_expansion(const GgufRecipe& whole,
                                        const LatentAttentionOptions& latent) {
  GgufRecipe keys = {replace_all(whole.name, "_kv_b", "_k_b"),
                     {latent.heads, latent.latent_rank, latent.plain_features}};
  GgufRecipe values = {replace_all(whole.name, "_kv_b", "_v_b"),
                       {latent.heads, latent.value_features, latent.latent_rank}};
  for (int64_t row = 0; row < whole.shape[0]; ++row) {
    const int64_t feature = row % (latent.plain_features + latent.value_features);
    (feature < latent.plain_features ? keys : values).rows.push_back(row);
  }
  keys.edit = [latent](std::vector<float>& all) {
    transpose_tables(all, 0, latent.plain_features, latent.latent_rank);
  };
  return {keys, values};
}

// Value head h then belongs to key head h % key_heads.
void tile_value_heads(GgufRecipe& recipe, const DeltaNetOptions& net) {
  const int64_t group = net.value_heads / net.key_heads;
  if (recipe.is(".ssm_out.weight")) {
    recipe.edit = [net, group](std::vector<float>& all) {
      transpose_tables(all, 0, net.key_heads, group, net.value_features);
    };
  }
  const bool is_by_head = recipe.is(".ssm_a") || recipe.is(".ssm_dt.bias") ||
                          recipe.is(".ssm_alpha.weight") || recipe.is(".ssm_beta.weight");
  if (!is_by_head && !recipe.is(".attn_qkv.weight") && !recipe.is(".attn_gate.weight") &&
      !recipe.is(".ssm_conv1d.weight"))
    return;
  const int64_t cell = is_by_head ? 1 : net.value_features;
  if (recipe.rows.empty()) recipe.rows = first_indices(recipe.shape[0]);
  transpose_tables(recipe.rows, recipe.shape[0] - net.value_heads * cell, net.key_heads, group,
                   cell);
}

std::vector<GgufRecipe> gguf_recipes(const TensorLayouts& layouts, const ModelOptions& model,
                                     const GgufForm& form) {
  std::vector<GgufRecipe> recipes;
  for (const TensorPair::Portion& portion : layouts.portions())
    recipes.push_back({portion.name, layouts.theirs(portion).shape, portion.rows});
  if (recipes.empty()) recipes.push_back({layouts.theirs().name, layouts.theirs().shape});
  GgufRecipe& first = recipes[0];
  if (first.name.empty()) fail("GGUF has no place for {}", layouts.ours().name);
  if (first.is(".attn_kv_b.weight")) return split_expansion(first, model.latent);
  if (first.name == kGgufEmbedding && model.tied && form.needs_output)
    return {first, {std::string(kGgufOutput), first.shape}};

  if (layouts.experts() > 0) first.shape.insert(first.shape.begin(), layouts.experts());
  if (first.is(".ssm_conv1d.weight")) first.shape.erase(first.shape.begin() + 1);
  if (first.is(".ssm_a")) {
    first.edit = [](std::vector<float>& all) {
      for (float& value : all) value = -std::exp(value);
    };
  }
  if (form.pairs_neighbours && !model.rope.interleaved &&
      (first.is(".attn_q.weight") || first.is(".attn_k.weight"))) {
    first.rows = first_indices(first.shape[0]);
    transpose_tables(first.rows, 0, 2, model.attention.head_dim / 2);
  }
  if (form.tiles_value_heads) {
    for (GgufRecipe& recipe : recipes) tile_value_heads(recipe, model.delta_net);
  }
  return recipes;
}

void produce_recipe(const GgufRecipe& recipe, const TensorLayouts& layouts, int64_t block_bytes,
                    BlockSource source, GgufTensor::RowSink take) {
  const auto finish = [&](std::vector<float>& values) {
    if (!recipe.rows.empty()) {
      const int64_t width = std::ssize(values) / layouts.theirs().shape[0];
      std::vector<float> chosen(recipe.rows.size() * width);
      for (size_t row = 0; row < recipe.rows.size(); ++row)
        std::copy_n(&values[recipe.rows[row] * width], width, &chosen[row * width]);
      values = std::move(chosen);
    }
    if (recipe.edit) recipe.edit(values);
    take(values);
  };
  const int64_t bytes = recipe.rows.empty() && !recipe.edit ? block_bytes : kMaxSize;
  for (int64_t expert = 0; expert < std::max<int64_t>(1, layouts.experts()); ++expert)
    for_each_block_of_theirs({&layouts}, expert, bytes, source, finish);
}

}  // namespace

std::vector<GgufTensor> gguf_tensors(const ModelOptions& model, const GgufForm& form,
                                     const Strings& names, int64_t block_bytes,
                                     BlockSource source) {
  std::vector<GgufTensor> tensors;
  if (const std::vector<float>& stretches = form.rope_stretches; !stretches.empty()) {
    tensors.push_back({"rope_freqs.weight",
                       {std::ssize(stretches)},
                       [stretches](GgufTensor::RowSink take) { take(stretches); }});
  }
  const std::map<std::string, TensorLayouts> layouts = gguf_layouts(model, form);
  for (const std::string& name : names) {
    if (!layouts.contains(name)) continue;
    const TensorLayouts& own = layouts.at(name);
    for (const GgufRecipe& recipe : gguf_recipes(own, model, form)) {
      tensors.push_back({recipe.name, recipe.shape, [=](GgufTensor::RowSink take) {
                           produce_recipe(recipe, own, block_bytes, source, take);
                         }});
    }
  }
  return tensors;
}

int64_t choose_gguf_types(std::vector<GgufTensor>& tensors, GgufType type) {
  int64_t ragged = 0;
  for (GgufTensor& tensor : tensors) {
    const std::string& name = tensor.name;
    // llama.cpp computes with these in float32, and a router is too sensitive to round.
    if (tensor.shape.size() == 1 || name.ends_with(".bias") || name == "position_embd.weight" ||
        name.ends_with(".ssm_conv1d.weight") || name.find(".ffn_gate_inp") != std::string::npos)
      continue;
    const bool is_by_token = name == kGgufEmbedding || name == kGgufOutput;
    tensor.type = type == GgufType::kQ4 && is_by_token ? GgufType::kQ8 : type;
    if (tensor.shape.back() % facts_of(tensor.type).block_values == 0) continue;
    tensor.type = GgufType::kF16;
    ++ragged;
  }
  return ragged;
}

}  // namespace weft
