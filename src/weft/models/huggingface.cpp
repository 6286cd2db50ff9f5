#include "weft/models/huggingface.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/io/json.h"

namespace weft {
namespace {

const std::vector<HuggingFaceFamily>& families() {
  static const std::vector<HuggingFaceFamily> kFamilies = {
      {"llama2", "llama", "LlamaForCausalLM", llama_tensors},
      {"mistral", "mistral", "MistralForCausalLM", llama_tensors}};
  return kFamilies;
}

struct KeyPair {
  std::string key;  // Without its "base_", if it has that form too.
  std::string field;
  bool has_base = false;
};

const std::vector<KeyPair>& plain_keys() {
  static const std::vector<KeyPair> kPairs = {
      {"emb_dim", "hidden_size", true},
      {"mlp_dim", "intermediate_size", true},
      {"num_decoder_layers", "num_hidden_layers", true},
      {"num_query_heads", "num_attention_heads", true},
      {"num_kv_heads", "num_key_value_heads", true},
      {"head_dim", "head_dim"},
      {"vocab_size", "vocab_size"},
      {"normalization_layer_epsilon", "rms_norm_eps"},
      {"logits_via_embedding", "tie_word_embeddings"},
      {"max_position_embeddings", "max_position_embeddings"}};
  return kPairs;
}

const std::vector<KeyPair>& llama3_rope_keys() {
  static const std::vector<KeyPair> kPairs = {
      {"rope_scale_factor", "factor"},
      {"rope_scale_first_length", "original_max_position_embeddings"},
      {"rope_scale_few_turns", "low_freq_factor"},
      {"rope_scale_many_turns", "high_freq_factor"}};
  return kPairs;
}

// Their "gelu" is the exact form, which MaxText lacks.
const std::vector<KeyPair>& activations() {
  static const std::vector<KeyPair> kPairs = {
      {"silu", "silu"},     {"swish", "swish"},  {"gelu", "gelu_pytorch_tanh"},
      {"gelu", "gelu_new"}, {"relu", "relu"},    {"sigmoid", "sigmoid"},
      {"tanh", "tanh"},     {"linear", "linear"}};
  return kPairs;
}

// What Transformers assumes of a field that is left out.
Json with_defaults(const Json& given) {
  const bool is_mistral = given.at("model_type") == "mistral";
  Json all = {{"hidden_act", "silu"},
              {"rms_norm_eps", 1e-6},
              {"tie_word_embeddings", false},
              {"max_position_embeddings", is_mistral ? 131072 : 2048},
              {"rope_theta", 10000}};
  for (const auto& item : given.items()) {
    if (!item.value().is_null()) all[item.key()] = item.value();
  }
  const int64_t heads = all.at("num_attention_heads");
  all.emplace("num_key_value_heads",
              is_mistral && !given.contains("num_key_value_heads") ? 8 : heads);
  all.emplace("head_dim", all.at("hidden_size").get<int64_t>() / std::max<int64_t>(1, heads));
  return all;
}

// Transformers 5 has rope_parameters, where 4 has rope_theta and rope_scaling.
void read_rope(const Json& theirs, Json& keys) {
  Json rope = theirs.value("rope_scaling", theirs.value("rope_parameters", Json::object()));
  rope.emplace("rope_theta",
               theirs.value("rope_parameters", theirs).value("rope_theta", theirs["rope_theta"]));
  const std::string type = rope.value("rope_type", rope.value("type", "default"));
  if (!contains({"default", "linear", "llama3"}, type))
    fail("the RoPE type '{}' is not supported", excerpt(type));
  if (rope.value("partial_rotary_factor", theirs.value("partial_rotary_factor", 1.0)) != 1)
    fail("partial_rotary_factor is not supported");
  keys["rope_type"] = type == "llama3" ? "llama3.1" : "default";
  keys["rope_min_timescale"] = 1;
  keys["rope_max_timescale"] = rope["rope_theta"];
  keys["rope_linear_scaling_factor"] = type == "linear" ? rope.at("factor") : Json(1.0);
  keys["rope_use_scale"] = true;
  if (type != "llama3") return;
  for (const KeyPair& pair : llama3_rope_keys()) keys[pair.key] = rope.at(pair.field);
}

void write_rope(const Config& config, Json& theirs) {
  const RopeOptions options = ModelOptions::from(config).rope;
  const double slowing = options.min_timescale * options.linear_scaling;
  Json rope = {{"rope_type", slowing == 1 ? "default" : "linear"}};
  if (slowing != 1) rope["factor"] = slowing;
  if (options.llama3_scaling) {
    if (slowing != 1) fail("{}: Transformers has no such RoPE", config.cite("rope_min_timescale"));
    rope["rope_type"] = "llama3";
    for (const KeyPair& pair : llama3_rope_keys()) rope[pair.field] = config.value(pair.key);
  }
  theirs["rope_scaling"] = rope["rope_type"] == "default" ? Json() : rope;
  theirs["rope_theta"] = rope["rope_theta"] = options.max_timescale / options.min_timescale;
  theirs["rope_parameters"] = rope;
}

}  // namespace

const HuggingFaceFamily& huggingface_family(const std::string& block) {
  const auto found = std::ranges::find(families(), block, &HuggingFaceFamily::block);
  if (found == families().end()) fail("Transformers has no model like decoder_block={}", block);
  return *found;
}

std::map<std::string, std::string> keys_from_huggingface(const Json& theirs) {
  const std::string type = theirs.at("model_type");
  const auto family = std::ranges::find(families(), type, &HuggingFaceFamily::model_type);
  if (family == families().end()) {
    Strings known;
    for (const HuggingFaceFamily& one : families()) known.push_back(one.model_type);
    fail("the model_type '{}' is not supported; Weft reads {}", excerpt(type), join(known, ", "));
  }
  const Json all = with_defaults(theirs);
  for (const char* field : {"attention_bias", "mlp_bias", "quantization_config"}) {
    if (all.value(field, Json(false)) != false) fail("{} is not supported", field);
  }
  const std::string activation = all["hidden_act"];
  const auto named = std::ranges::find(activations(), activation, &KeyPair::field);
  if (named == activations().end()) fail("hidden_act '{}' is not supported", excerpt(activation));

  Json keys = {{"decoder_block", family->block},
               {"global_parameter_scale", 1},
               {"mlp_activations", Json::array({named->key, "linear"})}};
  for (const KeyPair& pair : plain_keys())
    keys[(pair.has_base ? "base_" : "") + pair.key] = all.at(pair.field);
  if (keys["logits_via_embedding"] == true) keys["normalize_embedding_logits"] = false;
  read_rope(all, keys);
  std::map<std::string, std::string> texts;
  for (const auto& item : keys.items()) texts[item.key()] = dump_json(item.value());
  return texts;
}

Json huggingface_config(const Config& config) {
  const ModelOptions options = ModelOptions::from(config);
  // Their Llama refuses heads that do not divide the width. Their Mistral is the same, and does
  // not.
  const bool is_uneven = options.block == "llama2" && options.embed % options.attention.heads != 0;
  const HuggingFaceFamily& family = huggingface_family(is_uneven ? "mistral" : options.block);
  const Strings& gates = options.mlp.activations;
  if (gates.size() != 2 || gates[1] != "linear")
    fail("{}: Transformers' {} has an activation and then linear", config.cite("mlp_activations"),
         family.model_type);
  Json theirs = {{"model_type", family.model_type},
                 {"architectures", Json::array({family.architecture})},
                 {"hidden_act", std::ranges::find(activations(), gates[0], &KeyPair::key)->field}};
  for (const KeyPair& pair : plain_keys()) theirs[pair.field] = config.value(pair.key);
  if (family.model_type == "mistral") theirs["sliding_window"] = nullptr;
  // The key's default is DeepSeek's.
  if (!config.origin("max_position_embeddings").is_changed) {
    theirs["max_position_embeddings"] = std::max<int64_t>(
        config.integer("max_target_length"), options.rope.llama3_scaling ? 131072 : 4096);
  }
  write_rope(config, theirs);
  return theirs;
}

}  // namespace weft
