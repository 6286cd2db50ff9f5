#include "weft/models/hf/huggingface.h"

#include <algorithm>
#include <cmath>

#include "weft/base/arithmetic.h"
#include "weft/config/key_table.h"
#include "weft/io/builtin.h"
#include "weft/io/json.h"
#include "weft/models/family.h"
#include "weft/models/hf/translation.h"
#include "weft/models/hf/vision_towers.h"

namespace weft {
namespace {

constexpr std::array kTrainingNoises = {"attention_dropout", "residual_dropout",
                                        "attn_pdrop",        "embd_pdrop",
                                        "resid_pdrop",       "router_jitter_noise"};

// What Transformers' config class adds to a config.json. Empty for a family from outside this tree.
Json class_column(const Json& fields, const char* column) {
  std::string type = fields.at("model_type");
  if (type == "kimi_k2") type = "deepseek_v3";
  for (const TableRow& row : builtin_table("transformers_defaults.tsv")) {
    if (row.at("model_type") == type && row.contains(column)) return parse_json(row.at(column));
  }
  return Json::object();
}

// With each alias under its field's own name, and the defaults of the fields that are left out.
Json with_class_defaults(Json fields) {
  const Json aliases = class_column(fields, "aliases");
  for (const auto& item : aliases.items()) {
    if (const Json value = fields.value(item.key(), Json()); !value.is_null())
      fields[item.value().get<std::string>()] = value;
  }
  const Json defaults = class_column(fields, "defaults");
  for (const auto& item : defaults.items()) fields.emplace(item.key(), item.value());
  return fields;
}

// The noises and losses that Transformers would apply in training alone, each as "field=value".
Strings training_fields_of(const Json& fields) {
  const Json known = class_column(fields, "defaults");
  const auto is_on = [&](const char* name) {
    const Json value = fields.value(name, Json());
    return known.contains(name) && (value == true || (value.is_number() && value != 0));
  };
  Strings found;
  for (const char* name : kTrainingNoises) {
    if (is_on(name)) found.push_back(name + ('=' + dump_json(fields[name])));
  }
  if (is_on("output_router_logits") && is_on("router_aux_loss_coef"))
    found.emplace_back("output_router_logits=true");
  return found;
}

// Sets to zero those whose default is not.
void turn_off_training_noise(Json& fields) {
  const Json defaults = class_column(fields, "defaults");
  for (const char* name : kTrainingNoises) {
    if (defaults.value(name, 0.0) != 0) fields[name] = 0.0;
  }
}

const HuggingFaceFamily& family_of_type(const std::string& type) {
  Strings known;
  for (const Family& family : all_families()) {
    for (const HuggingFaceFamily& theirs : family.in_transformers) {
      if (theirs.model_type == type) return theirs;
      if (!contains(known, theirs.model_type)) known.push_back(theirs.model_type);
    }
  }
  fail("the model_type '{}' is not supported; Weft reads {}", excerpt(type), join(known, ", "));
}

// Any of a file's numbers may come to be read as a whole one.
void require_castable(const Json& value, const std::string& name) {
  if (value.is_number_float() && std::abs(value.get<double>()) > kMaxSize)
    fail("{} is out of range", excerpt(name));
  if (!value.is_structured()) return;
  for (const auto& item : value.items())
    require_castable(item.value(), value.is_object() ? item.key() : name);
}

}  // namespace

const HuggingFaceFamily& huggingface_family(const std::string& block) {
  const std::vector<HuggingFaceFamily>& kinds = family_of(block).in_transformers;
  if (kinds.empty()) fail("Transformers has no model like decoder_block={}", block);
  return kinds[0];
}

std::vector<TensorPair> huggingface_tensors(const ModelOptions& options) {
  std::vector<TensorPair> pairs = huggingface_family(options.block).tensors(options);
  if (options.vision) std::ranges::move(vision_tensors(*options.vision), std::back_inserter(pairs));
  return pairs;
}

Json text_model_of(const Json& theirs) {
  const Json& outer = theirs.contains("thinker_config") ? theirs["thinker_config"] : theirs;
  if (!outer.contains("text_config")) return theirs;
  Json text = outer["text_config"];
  text.emplace("model_type", theirs.at("model_type").get<std::string>() + "_text");
  for (const char* field : {"tie_word_embeddings", "quantization_config", "transformers_weights"}) {
    if (outer.contains(field) && !outer[field].is_null()) text[field] = outer[field];
  }
  return text;
}

// MaxText's Gemma 2 has no key for this one.
double further_query_scale(const Json& text_model) {
  constexpr double kUsual = 256;
  if (text_model.at("model_type") != "gemma2") return 1;
  return std::sqrt(text_model.value("head_dim", kUsual) /
                   text_model.value("query_pre_attn_scalar", kUsual));
}

std::map<std::string, std::string> keys_from_huggingface(const Json& theirs) {
  require_castable(theirs, "it");
  const Json text = with_class_defaults(text_model_of(theirs));
  const HuggingFaceFamily& family = family_of_type(text.at("model_type"));
  Translation translation(text);
  translation.ours("decoder_block", family.block);
  translation.ours("global_parameter_scale", 1);
  translation.theirs("is_causal", true);
  translation.theirs("is_encoder_decoder", false);
  translation.theirs("transformers_weights", nullptr);
  translation.require(translation.field("per_layer_config").empty(), "per_layer_config");
  family.translate(translation);
  if (const Strings fields = training_fields_of(text); !fields.empty())
    translation.ours("unapplied_training_fields", fields);

  std::map<std::string, std::string> texts;
  for (const auto& item : translation.keys().items()) texts[item.key()] = dump_json(item.value());
  return texts;
}

Json huggingface_config(ModelKeys& keys, const std::string& model_type) {
  const ModelOptions options = read_model(keys);
  const std::vector<HuggingFaceFamily>& kinds = family_of(options.block).in_transformers;
  const auto family = std::ranges::find_if(kinds, [&](const HuggingFaceFamily& kind) {
    if (!model_type.empty()) return kind.model_type == model_type;
    return kind.suits == nullptr || kind.suits(options);
  });
  if (family == kinds.end()) fail("Transformers has no model like decoder_block={}", options.block);

  Translation translation(
      keys.config(), options,
      {{"model_type", family->model_type}, {"architectures", Json::array({family->architecture})}});
  family->translate(translation);
  turn_off_training_noise(translation.fields());
  translation.require(!options.attention.is_bidirectional, "attention_type");
  for (const Key* key : keys.changed(true))
    translation.require(key->role != KeyRole::kModel || translation.keys().contains(key->name),
                        key->name);
  return options.vision ? with_vision_config(translation.fields(), keys, options)
                        : translation.fields();
}

}  // namespace weft
