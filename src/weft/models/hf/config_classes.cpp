#include "weft/models/hf/config_classes.h"

#include "weft/config/builtin.h"
#include "weft/io/json.h"

namespace weft {
namespace {

constexpr std::array kTrainingNoises = {"attention_dropout", "residual_dropout",
                                        "attn_pdrop",        "embd_pdrop",
                                        "resid_pdrop",       "router_jitter_noise"};

// Empty for a family from outside this tree.
Json class_column(const Json& fields, const char* column) {
  std::string type = fields.at("model_type");
  if (type == "kimi_k2") type = "deepseek_v3";
  for (const TableRow& row : builtin_table("transformers_defaults.tsv")) {
    if (row.at("model_type") == type && row.contains(column)) return parse_json(row.at(column));
  }
  return Json::object();
}

}  // namespace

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

void turn_off_training_noise(Json& fields) {
  const Json defaults = class_column(fields, "defaults");
  for (const char* name : kTrainingNoises) {
    if (defaults.value(name, 0.0) != 0) fields[name] = 0.0;
  }
}

}  // namespace weft
