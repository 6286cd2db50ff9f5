#include "weft/checkpoint/formats/peft_config.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/tokenizer/regex.h"

namespace weft {
namespace {

bool is_peft_rank(const Json& value) {
  return value.is_number_integer() && value > 0 && value <= 65536;
}

bool is_peft_alpha(const Json& value) { return value.is_number() && value > 0; }

// Null, one such value, or a list or mapping of them.
bool is_made_of(const Json& value, bool (*suits)(const Json&)) {
  return std::all_of(value.begin(), value.end(), suits);
}

bool is_honoured(const std::string& field, const Json& value) {
  // These say where it came from, or how it was first filled or run, which its tensors show.
  static const Strings kHarmless = {"astra_config",      "auto_mapping",  "base_model_name_or_path",
                                    "corda_config",      "eva_config",    "fan_in_fan_out",
                                    "inference_mode",    "loftq_config",  "lora_ga_config",
                                    "megatron_config",   "megatron_core", "peft_version",
                                    "qalora_group_size", "revision",      "runtime_config"};
  if (contains(kHarmless, field)) return true;
  if (field == "peft_type") return value == "LORA";
  if (field == "r") return is_peft_rank(value);
  if (field == "lora_alpha") return is_peft_alpha(value);
  if (value.is_null()) return true;
  if (field == "rank_pattern") return value.is_object() && is_made_of(value, is_peft_rank);
  if (field == "alpha_pattern") return value.is_object() && is_made_of(value, is_peft_alpha);
  if (field == "lora_dropout") return value.is_number() && value >= 0 && value <= 0.999;
  if (field == "bias") return value == "none";
  if (field == "task_type")
    return value != "SEQ_CLS" && value != "TOKEN_CLS" && value != "QUESTION_ANS";
  // The others change the base's weights, or what is trained.
  if (field == "init_lora_weights")
    return value.is_boolean() ||
           (value.is_string() && contains({"gaussian", "eva", "orthogonal", "nora"},
                                          to_lower(value.get<std::string>())));
  if (contains({"use_dora", "use_rslora", "ensure_weight_tying"}, field)) return value.is_boolean();
  if (contains({"target_modules", "exclude_modules", "modules_to_save", "layers_pattern"}, field))
    return is_made_of(value, [](const Json& name) { return name.is_string(); });
  if (field == "layers_to_transform")
    return is_made_of(value, [](const Json& layer) { return layer.is_number_integer(); });
  // Any other, known or not, is a variant that must be off.
  return value.empty() || value == false;
}

bool matches_whole(const char* field, const std::string& pattern, const std::string& name) {
  bool is_found = false;
  const auto note = [&](size_t, size_t) { is_found = true; };
  with_context([&] { Regex("^(?:" + pattern + ")$").for_each_match(name, note); }, "{}", field);
  return is_found;
}

bool matches_end(const char* field, const std::string& pattern, const std::string& name) {
  // Most are plain names, and there may be one for every module.
  if (pattern.find_first_of("\\^$|?*+()[]{}") == std::string::npos)
    return ('.' + name).ends_with('.' + pattern);
  return matches_whole(field, R"((.*\.)?(?:)" + pattern + ')', name);
}

}  // namespace

PeftConfig::PeftConfig(Json fields) : fields_(std::move(fields)) {
  // LoraConfig's defaults.
  fields_.emplace("r", 8);
  fields_.emplace("lora_alpha", 8);
  fields_.emplace("peft_type", nullptr);
  Strings refused;
  for (const auto& item : fields_.items()) {
    if (!is_honoured(item.key(), item.value()) &&
        (item.key() == "peft_type" || given("peft_type") == "LORA"))
      refused.push_back(fmt::format("{} is not supported as {}", excerpt(item.key()),
                                    excerpt(dump_json(item.value()))));
  }
  if (!refused.empty())
    fail("{}; merge the adapter with PEFT, and load the result", join(refused, ", and "));
}

double PeftConfig::dropout() const {
  return given("lora_dropout").is_null() ? 0 : given("lora_dropout").get<double>();
}

// A text is an expression for the whole name, and a list has endings.
bool PeftConfig::lists(const char* field, const std::string& module) const {
  if (!fields_.contains(field)) return false;
  const Json& names = fields_.at(field);
  if (names.is_string()) return matches_whole(field, names, module);
  return std::any_of(names.begin(), names.end(), [&](const Json& name) {
    return ('.' + module).ends_with('.' + name.get<std::string>());
  });
}

bool PeftConfig::is_in_chosen_layer(const std::string& module) const {
  const Json layers = given("layers_to_transform");
  if (layers.empty()) return true;
  const Json stacks = given("layers_pattern");
  std::string before;
  for (const std::string& level : split(module, '.')) {
    const std::optional<int64_t> layer = parse_integer(level);
    if (layer && (stacks.empty() || std::any_of(stacks.begin(), stacks.end(), [&](const Json& one) {
                    return matches_end("layers_pattern", one, before);
                  })))
      return std::find(layers.begin(), layers.end(), *layer) != layers.end();
    before += (before.empty() ? "" : ".") + level;
  }
  return false;
}

bool PeftConfig::targets(const std::string& module) const {
  if (saves(module) || lists("exclude_modules", module)) return false;
  const Json names = given("target_modules");
  // PEFT writes out what these two stand for, so the tensors can be taken at their word.
  if (names.is_null() || names == "all-linear") return is_in_chosen_layer(module);
  if (!lists("target_modules", module)) return false;
  return names.is_string() || std::find(names.begin(), names.end(), module) != names.end() ||
         is_in_chosen_layer(module);
}

bool PeftConfig::saves(const std::string& module) const {
  const Json names = given("modules_to_save");
  return std::any_of(names.begin(), names.end(), [&](const Json& name) {
    return ('.' + module + '.').find('.' + name.get<std::string>() + '.') != std::string::npos;
  });
}

Json PeftConfig::by_pattern(const char* field, const char* usual, const std::string& module) const {
  if (!fields_.contains(field)) return given(usual);
  for (const auto& item : fields_.at(field).items()) {
    if (matches_end(field, item.key(), module)) return item.value();
  }
  return given(usual);
}

AdapterSize PeftConfig::size_of(const std::string& module) const {
  return sized(by_pattern("rank_pattern", "r", module),
               by_pattern("alpha_pattern", "lora_alpha", module));
}

AdapterSize PeftConfig::sized(int64_t rank, double alpha) const {
  return {rank, alpha * (is_on("use_rslora") ? std::sqrt(rank) : 1)};
}

}  // namespace weft
