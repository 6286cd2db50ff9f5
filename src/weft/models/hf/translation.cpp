#include "weft/models/hf/translation.h"

#include <algorithm>

#include "weft/config/config.h"

namespace weft {

void Translation::assume(std::string_view defaults) {
  if (!imports()) return;
  const Json assumed = parse_json(defaults);
  for (const auto& item : assumed.items()) fields_.emplace(item.key(), item.value());
}

Json Translation::key(const std::string& name) {
  constexpr std::string_view kBase = "base_";
  return keys_[name] = config_->value(name.starts_with(kBase) ? name.substr(kBase.size()) : name);
}

void Translation::require(bool holds, const std::string& name) const {
  if (holds) return;
  if (imports()) fail("{} is not supported as {}", name, excerpt(dump_json(field(name))));
  fail("{}: Transformers' {} has no such form", config_->cite(name),
       fields_.at("model_type").get<std::string>());
}

void Translation::same(const std::string& key, const std::string& field) {
  if (!imports()) {
    fields_[field] = this->key(key);
  } else if ((keys_[key] = this->field(field)).is_null()) {
    fail("the field {} is missing", field);
  }
}

void Translation::nullable(const std::string& key, const std::string& field, const Json& none) {
  if (imports()) {
    keys_[key] = this->field(field).is_null() ? none : this->field(field);
  } else {
    fields_[field] = this->key(key) == none ? Json() : this->key(key);
  }
}

void Translation::ours(const std::string& key, const Json& value) {
  if (!imports()) return require(this->key(key) == value, key);
  keys_[key] = value;
}

void Translation::theirs(const std::string& field, const Json& value) {
  if (!imports()) {
    fields_[field] = value;
  } else if (const Json given = this->field(field); !given.is_null() && given != value) {
    fail("{} is not supported as {}; Weft runs only models where it is {}", field,
         excerpt(dump_json(given)), dump_json(value));
  }
}

void Translation::ignore(const Strings& keys) {
  if (imports()) return;
  for (const std::string& name : keys) key(name);
}

void Translation::sizes(const char* mlp_field) {
  assume(
      R"({"rms_norm_eps": 1e-6, "tie_word_embeddings": false, "max_position_embeddings": 2048})");
  same("base_emb_dim", "hidden_size");
  same("base_mlp_dim", mlp_field);
  same("base_num_decoder_layers", "num_hidden_layers");
  same("base_num_query_heads", "num_attention_heads");
  const int64_t heads = fields_["num_attention_heads"];
  if (field("num_key_value_heads").is_null()) fields_["num_key_value_heads"] = heads;
  if (field("head_dim").is_null())
    fields_["head_dim"] = fields_["hidden_size"].get<int64_t>() / std::max<int64_t>(1, heads);
  same("base_num_kv_heads", "num_key_value_heads");
  same("head_dim", "head_dim");
  same("vocab_size", "vocab_size");
  same("normalization_layer_epsilon", "rms_norm_eps");
  same("logits_via_embedding", "tie_word_embeddings");
  same("max_position_embeddings", "max_position_embeddings");
  if (imports() && keys_["logits_via_embedding"] == true)
    keys_["normalize_embedding_logits"] = false;
  // The key's default is DeepSeek's.
  if (!imports() && !config_->origin("max_position_embeddings").is_changed) {
    const RopeOptions& rope = model_->rope;
    const double usual = rope.llama3_scaling ? 131072
                         : rope.yarn_scaling ? rope.first_context * rope.stretch
                                             : 4096;
    fields_["max_position_embeddings"] =
        std::max({config_->integer("max_target_length"), config_->integer("base_context_length"),
                  static_cast<int64_t>(usual)});
  }
}

void Translation::activation(const char* field, const Strings& more) {
  using Names = std::pair<std::string, std::string>;
  // Their "gelu" is the exact form, which MaxText lacks.
  static const std::vector<Names> kNames = {
      {"silu", "silu"},     {"swish", "swish"},  {"gelu", "gelu_pytorch_tanh"},
      {"gelu", "gelu_new"}, {"relu", "relu"},    {"sigmoid", "sigmoid"},
      {"tanh", "tanh"},     {"linear", "linear"}};
  Strings all = more;
  if (imports()) {
    const Json name = this->field(field).is_null() ? Json("silu") : this->field(field);
    const auto found =
        std::ranges::find_if(kNames, [&](const auto& pair) { return name == pair.second; });
    require(found != kNames.end(), field);
    all.insert(all.begin(), found->first);
    keys_["mlp_activations"] = all;
  } else {
    all.insert(all.begin(), model_->mlp.activations[0]);
    require(all == model_->mlp.activations, "mlp_activations");
    fields_[field] = std::ranges::find(kNames, all[0], &Names::first)->second;
  }
}

void Translation::experts(const char* count, const char* width, bool has_dense_layers) {
  if (imports() && keys_.contains("mlp_activations")) {
    const Json& gate = keys_["mlp_activations"][0];
    require(gate == "silu" || gate == "swish" || gate == "gelu", "hidden_act");
  }
  same("num_experts", count);
  same("num_experts_per_tok", "num_experts_per_tok");
  if (imports()) {
    same("base_moe_mlp_dim", width);
    if (!has_dense_layers) same("base_mlp_dim", width);
  } else {
    fields_[width] = model_->mixture.width;
  }
}

int64_t Translation::cycle(const char* field, const Json& other, const Json& last, int64_t usual) {
  constexpr int64_t kMaxLayers = 65536;
  const int64_t layers = fields_.at("num_hidden_layers");
  require(layers <= kMaxLayers, "num_hidden_layers");
  const auto listed = [&](int64_t period) {
    Json list = Json::array();
    for (int64_t layer = 1; layer <= layers; ++layer)
      list.push_back(period > 0 && layer % period == 0 ? last : other);
    return list;
  };
  const Json given = this->field(field);
  if (!imports()) fields_[field] = listed(usual);
  if (!imports() || given.empty() || given == listed(usual)) return usual;
  const int64_t period = std::find(given.begin(), given.end(), last) - given.begin() + 1;
  require(given == listed(period), field);
  return period;
}

void Translation::windows(int64_t usual_period) {
  same("sliding_window_size", "sliding_window");
  const int64_t stated = !imports() ? std::ssize(model_->cycle)
                         : field("model_type") == "gemma3_text"
                             ? fields_.value("sliding_window_pattern", usual_period)
                             : usual_period;
  const int64_t period = cycle("layer_types", "sliding_attention", "full_attention", stated);
  keys_["global_attention_interval"] = period == usual_period ? 0 : period;
}

}  // namespace weft
