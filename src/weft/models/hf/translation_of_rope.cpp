// Transformers 5 has rope_parameters, perhaps by type of layer, where 4 has rope_theta and
// rope_scaling. An import reads either, and an export writes both.

#include "weft/config/config.h"
#include "weft/models/hf/translation.h"

namespace weft {
namespace {

using Pairs = std::vector<std::pair<const char*, const char*>>;

const Pairs& scaling_keys(const std::string& type) {
  static const std::map<std::string, Pairs> kByType = {
      {"default", {}},
      {"linear", {{"rope_linear_scaling_factor", "factor"}}},
      {"llama3",
       {{"rope_scale_factor", "factor"},
        {"rope_scale_first_length", "original_max_position_embeddings"},
        {"rope_scale_few_turns", "low_freq_factor"},
        {"rope_scale_many_turns", "high_freq_factor"}}},
      {"yarn",
       {{"rope_factor", "factor"},
        {"original_max_position_embeddings", "original_max_position_embeddings"},
        {"beta_fast", "beta_fast"},
        {"beta_slow", "beta_slow"},
        {"rope_truncate", "truncate"}}}};
  const auto found = kByType.find(type);
  if (found == kByType.end())
    fail("the rope_type '{}' is not supported; Weft has default, linear, llama3 and yarn",
         excerpt(type));
  return found->second;
}

Json without_nulls(const Json& object) {
  Json kept = Json::object();
  for (const auto& item : object.items()) {
    if (!item.value().is_null()) kept[item.key()] = item.value();
  }
  return kept;
}

std::string type_of(const Json& rope) {
  return rope.value("rope_type", rope.value("type", "default"));
}

double magnitude_of(const Json& yarn) {
  const double stretch = yarn.at("factor");
  const double weight = yarn.value("mscale", 0.0);
  const double elsewhere = yarn.value("mscale_all_dim", 0.0);
  return yarn.value("attention_factor",
                    weight != 0 && elsewhere != 0
                        ? yarn_magnitude(stretch, weight) / yarn_magnitude(stretch, elsewhere)
                        : yarn_magnitude(stretch));
}

}  // namespace

// That of the layers without a window.
Json Translation::stated_rope(bool has_windows) const {
  const Json all = without_nulls(field("rope_parameters"));
  const Json scaling = without_nulls(field("rope_scaling"));
  if (has_windows) {
    require(all.empty() || all.contains("full_attention") || all.contains("sliding_attention"),
            "rope_parameters");
    Json rope = without_nulls(all.value("full_attention", Json{{"rope_type", "default"}}));
    rope.update(scaling);
    if (rope.value("truncate", true) != all.value("truncate", true))
      fail("Transformers ignores truncate among one kind of layer's rope_parameters; remove it");
    rope.emplace("rope_theta", field("rope_theta"));
    return rope;
  }
  Json rope = scaling.empty() ? all : scaling;
  rope.emplace("rope_theta", field("rope_theta"));
  if (all.value("rope_theta", rope["rope_theta"]) != rope["rope_theta"])
    fail(
        "rope_scaling takes the place of rope_parameters, whose rope_theta would be lost; move its "
        "fields there");
  if (const Json first = field("original_max_position_embeddings"); !first.is_null())
    rope["original_max_position_embeddings"] = first;
  return rope;
}

void Translation::read_rope(Json rope, Pairing pairing) {
  const std::string type = type_of(rope);
  const bool pairs_neighbours = pairing == Pairing::kNeighbours;
  keys_["rope_type"] = type == "yarn"                         ? type
                       : type == "llama3" || pairs_neighbours ? "llama3.1"
                                                              : "default";
  keys_["rope_use_scale"] = type == "llama3" || keys_["rope_type"] != "llama3.1";
  keys_["rope_min_timescale"] = 1;
  keys_["rope_max_timescale"] = rope.at("rope_theta");
  keys_["rope_linear_scaling_factor"] = 1.0;
  if (type == "llama3" && pairing == Pairing::kHalvesOnly)
    fail("the RoPE type 'llama3' is not supported in this model");
  rope.emplace("original_max_position_embeddings", field("max_position_embeddings"));
  if (type == "yarn") {
    rope.emplace("factor", field("max_position_embeddings").get<double>() /
                               rope["original_max_position_embeddings"].get<double>());
    for (const auto& [name, value] :
         {std::pair("beta_fast", Json(32)), {"beta_slow", 1}, {"truncate", true}})
      rope.emplace(name, value);
    const double magnitude = magnitude_of(rope);
    const bool is_usual = magnitude == yarn_magnitude(rope["factor"]);
    keys_["rope_interleave"] = pairs_neighbours;
    keys_["rope_attention_scaling"] = is_usual;
    keys_["rope_attention_factor"] = is_usual || magnitude == 1 ? 0 : magnitude;
  }
  for (const auto& [key, name] : scaling_keys(type)) {
    if (!rope.contains(name)) fail("the RoPE type '{}' lacks its {}", type, name);
    keys_[key] = rope[name];
  }
  fields_["rope_parameters"] = rope;
}

Json Translation::written_rope(const RopeOptions& options) const {
  const double slowing = options.min_timescale * options.linear_scaling;
  const std::string type = options.yarn_scaling     ? "yarn"
                           : options.llama3_scaling ? "llama3"
                           : slowing == 1           ? "default"
                                                    : "linear";
  require(slowing == 1 || type == "linear", "rope_min_timescale");
  Json rope = {{"rope_type", type}, {"rope_theta", options.max_timescale / options.min_timescale}};
  for (const auto& [key, name] : scaling_keys(type)) {
    const Json& value = config_->value(key);
    const bool is_real =
        value.is_number() && std::string_view(name) != "original_max_position_embeddings";
    rope[name] = is_real ? Json(value.get<double>()) : value;
  }
  if (type == "linear") rope["factor"] = slowing;
  if (type == "yarn") rope["attention_factor"] = options.magnitude;
  return rope;
}

void Translation::rope(Pairing pairing, bool has_windows) {
  if (imports()) {
    assume(R"({"rope_theta": 10000})");
    const Json rope = stated_rope(has_windows);
    fields_["partial_rotary_factor"] =
        rope.value("partial_rotary_factor", fields_.value("partial_rotary_factor", Json(1)));
    if (pairing != Pairing::kHalvesOnly) theirs("partial_rotary_factor", 1);
    if (has_windows) {
      Json local =
          without_nulls(without_nulls(field("rope_parameters")).value("sliding_attention", Json()));
      local.emplace("rope_theta", fields_.value("rope_local_base_freq", rope["rope_theta"]));
      keys_["local_rope_max_timescale"] =
          local["rope_theta"] == rope["rope_theta"] ? Json(-1) : local["rope_theta"];
      keys_["local_rope_scaling"] = type_of(local) != "default";
      local["rope_theta"] = rope["rope_theta"];
      require(type_of(local) == "default" || local == rope, "rope_parameters");
    }
    return read_rope(rope, pairing);
  }

  require(
      pairing == Pairing::kHalves || model_->rope.interleaved == (pairing == Pairing::kNeighbours),
      "rope_type");
  ignore({"rope_factor", "original_max_position_embeddings", "beta_fast", "beta_slow",
          "rope_truncate", "rope_interleave", "rope_attention_scaling", "rope_attention_factor"});
  Json rope = fields_["rope_parameters"] = written_rope(model_->rope);
  if (has_windows) {
    require(rope.value("truncate", true), "rope_truncate");
    ignore({"local_rope_max_timescale", "local_rope_scaling"});
    const Json local = written_rope(model_->local_rope.value_or(model_->rope));
    fields_["rope_parameters"] = {{"full_attention", rope}, {"sliding_attention", local}};
    fields_["rope_local_base_freq"] = local["rope_theta"];
  }
  fields_["rope_theta"] = rope["rope_theta"];
  rope.erase("rope_theta");
  fields_["rope_scaling"] = rope["rope_type"] == "default" ? Json() : rope;
}

}  // namespace weft
