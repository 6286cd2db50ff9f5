#include "weft/models/hf/vision_towers.h"

#include "weft/io/json.h"
#include "weft/models/hf/translation.h"
#include "weft/models/keys.h"

namespace weft {
namespace {

using Arrangement = TensorPair::Arrangement;

// Adds pairs whose names go on from two beginnings.
struct PairScope {
  PairScope in(const std::string& ours, const std::string& theirs) const {
    return {all, our_start + ours + '.', their_start + theirs + '.'};
  }

  TensorPair& add(const std::string& ours, const std::string& theirs, int input_axes = 0,
                  Arrangement arrangement = Arrangement::kLinear) const {
    return all.emplace_back(TensorPair{.name = our_start + ours,
                                       .their_name = their_start + theirs,
                                       .input_axes = input_axes,
                                       .arrangement = arrangement});
  }

  void norm(const std::string& ours, const std::string& theirs) const {
    add(ours + ".scale", theirs + ".weight");
    add(ours + ".bias", theirs + ".bias");
  }

  void dense(const std::string& ours, const std::string& theirs, int input_axes = 1) const {
    add(ours + ".kernel", theirs + ".weight", input_axes);
    add(ours + ".bias", theirs + ".bias", 0, Arrangement::kInputsFirst);
  }

  void attention(const std::string& ours, const std::string& their_output) const {
    const PairScope within = in(ours, "self_attn");
    for (const std::string role : {"query", "key", "value"})
      within.dense(role, role.substr(0, 1) + "_proj");
    within.dense("out", their_output, 2);
  }

  std::vector<TensorPair>& all;
  std::string our_start;
  std::string their_start;
};

void add_gemma(const PairScope& all) {
  const PairScope encoder = all.in("Gemma3VisionEncoderLayer_0", "vision_tower.vision_model");
  encoder.add("embedding.kernel", "embeddings.patch_embedding.weight", 0,
              Arrangement::kConvolution);
  encoder.add("embedding.bias", "embeddings.patch_embedding.bias");
  encoder.add("pos_embedding", "embeddings.position_embedding.weight", 2,
              Arrangement::kInputsFirst);
  encoder.norm("Transformer.encoder_norm", "post_layernorm");
  const PairScope layer = encoder.in("Transformer.encoderblock_*", "encoder.layers.*");
  layer.norm("LayerNorm_0", "layer_norm1");
  layer.norm("LayerNorm_1", "layer_norm2");
  layer.attention("MultiHeadDotProductAttention_0", "out_proj");
  layer.dense("MlpBlockViT_0.Dense_0", "mlp.fc1");
  layer.dense("MlpBlockViT_0.Dense_1", "mlp.fc2");
  const PairScope projector = all.in("VisionEmbedder_0", "multi_modal_projector");
  projector.add("mm_soft_embedding_norm.scale", "mm_soft_emb_norm.weight").offset = 1;
  projector.add("mm_input_projection.w", "mm_input_projection_weight");
}

void add_llama(const PairScope& all) {
  const PairScope encoder = all.in("Llama4VisionModel_0", "vision_model");
  encoder.dense("Llama4UnfoldConvolution_0.vit_unfold_linear", "patch_embedding.linear");
  for (const char* name : {"class_embedding", "positional_embedding_vlm"}) encoder.add(name, name);
  for (const char* name : {"layernorm_pre", "layernorm_post"}) encoder.norm(name, name);
  const PairScope layer = encoder.in("Llama4VisionEncoder_0.layers_*", "model.layers.*");
  layer.norm("input_layer_norm", "input_layernorm");
  layer.norm("post_attention_layer_norm", "post_attention_layernorm");
  layer.attention("self_attention_vision", "o_proj");
  for (const std::string name : {"fc1", "fc2"}) {
    layer.dense("Llama4VisionMLP_0.vit_encoder_layer_mlp_" + name, "mlp." + name);
    encoder.dense("Llama4VisionPixelShuffleMLP_0.pixel_shuffle_mlp.vit_pixel_shuffle_mlp_" + name,
                  "vision_adapter.mlp." + name);
  }
  all.dense("Llama4MultiModalProjector_0.vit_multi_modal_projector",
            "multi_modal_projector.linear_1");
}

void translate(Translation& t, bool is_gemma) {
  const char* const defaults =
      is_gemma ? R"({"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
                     "num_attention_heads": 12, "image_size": 224, "patch_size": 16})"
               : R"({"hidden_size": 768, "intermediate_size": 5632, "num_hidden_layers": 34,
                     "num_attention_heads": 16, "image_size": 448, "patch_size": 14,
                     "pixel_shuffle_ratio": 0.5, "projector_input_dim": 4096,
                     "projector_output_dim": 4096, "vision_output_dim": 7680, "rope_theta": 10000})";
  t.assume(defaults);
  const OrderedJson sizes = parse_ordered_json(defaults);
  for (const auto& size : sizes.items()) t.same(size.key() + "_for_vit", size.key());
  t.theirs("num_channels", ImageGeometry::kChannels);
  t.theirs("model_type", is_gemma ? "siglip_vision_model" : "llama4_vision_model");
  if (!is_gemma) return t.theirs("projector_dropout", 0.0);
  t.theirs("hidden_act", "gelu_pytorch_tanh");
  t.theirs("layer_norm_eps", 1e-6);
}

}  // namespace

std::vector<TensorPair> vision_tensors(const VisionOptions& options) {
  std::vector<TensorPair> pairs;
  (options.is_gemma() ? add_gemma : add_llama)({pairs, std::string(kVisionPrefix), ""});
  return pairs;
}

std::optional<std::string> name_in_tower(std::string name) {
  constexpr std::string_view kOuter = "model.";
  constexpr std::string_view kSiglip = "vision_tower.";
  if (name.starts_with(kOuter)) name.erase(0, kOuter.size());
  if (name.starts_with(kSiglip))
    return name.substr(kSiglip.size()).starts_with("vision_model.")
               ? name
               : name.insert(kSiglip.size(), "vision_model.");
  const bool is_of_tower =
      name.starts_with("vision_model.") || name.starts_with("multi_modal_projector.");
  return is_of_tower ? std::optional(name) : std::nullopt;
}

std::map<std::string, std::string> vision_keys_from_huggingface(const Json& theirs) {
  const std::string type = theirs.at("model_type");
  if (type != "gemma3" && type != "llama4") return {};
  Json fields = theirs.value("vision_config", Json());
  if (!fields.is_object()) fail("it has no vision_config");
  if (const Json rope = fields.value("rope_parameters", Json()); rope.contains("rope_theta"))
    fields["rope_theta"] = rope["rope_theta"];
  Translation t(fields);
  translate(t, type == "gemma3");
  t.ours("vision_encoder_block", type);
  if (type == "gemma3") t.ours("vision_output_length", theirs.value("mm_tokens_per_image", 256));
  std::map<std::string, std::string> texts;
  for (const auto& item : t.keys().items()) texts[item.key()] = dump_json(item.value());
  return texts;
}

Json with_vision_config(Json text, const ModelKeys& keys, const ModelOptions& model) {
  const VisionOptions& vision = model.vision.value();
  Translation t(keys.config(), model, Json::object());
  translate(t, vision.is_gemma());
  const int64_t pooled = vision.width * vision.geometry.pool * vision.geometry.pool;
  t.require(vision.is_gemma() || vision.mlp_width == pooled, "intermediate_size_for_vit");
  text.erase("architectures");
  Json whole = {
      {"model_type", model.block},
      {"architectures", Json::array({vision.is_gemma() ? "Gemma3ForConditionalGeneration"
                                                       : "Llama4ForConditionalGeneration"})},
      {"tie_word_embeddings", model.tied},
      {"text_config", text},
      {"vision_config", t.fields()}};
  if (!vision.is_gemma()) return whole;
  whole["vision_config"]["vision_use_head"] = false;
  whole["mm_tokens_per_image"] = vision.geometry.tokens();
  return whole;
}

std::map<std::string, Json> processor_files(const ImageGeometry& geometry) {
  const bool is_gemma = geometry.family == ImageGeometry::Family::kGemma3;
  const std::string family = is_gemma ? "Gemma3" : "Llama4";
  Json processor = is_gemma ? Json{{"image_seq_length", geometry.tokens()}}
                            : Json{{"patch_size", geometry.patch},
                                   {"pixel_shuffle_ratio", 1 / static_cast<double>(geometry.pool)}};
  processor["processor_class"] = family + "Processor";
  return {{"processor_config.json", processor},
          {"preprocessor_config.json",
           {{"image_processor_type", family + "ImageProcessor"},
            {"size", {{"height", geometry.tile}, {"width", geometry.tile}}}}}};
}

}  // namespace weft
