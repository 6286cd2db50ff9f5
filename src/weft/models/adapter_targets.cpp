#include "weft/models/adapter_targets.h"

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/models/decoder.h"
#include "weft/models/hf/huggingface.h"

namespace weft {
namespace {

// Attention's and the MLPs' matrices. Routers and routed experts are not dense layers.
constexpr const char* kUsualOwners =
    "^decoder/.*([aA]ttention[^/]*/(query|key|value|out|qkv_proj|wkv_a|wkv_b)|"
    "(mlp[^/]*|shared_experts?)/(wi|wi_0|wi_1|wo))$";

constexpr const char* kRankPatternKey = "lora.rank_pattern";

// The modules that hold the embedding or the head, in Weft and in Transformers.
Strings table_modules(const std::string& weight, bool is_tied) {
  Strings modules;
  if (weight == kEmbeddingName) modules = {"token_embedder", "model.embed_tokens"};
  if (weight == (is_tied ? kEmbeddingName : kHeadName))
    modules.insert(modules.end(), {"decoder.logits_dense", "lm_head"});
  return modules;
}

bool spells_out(const std::string& owners, const std::string& module) {
  return owners.find(split(module, '.').back()) != std::string::npos;
}

// As with PEFT's all-linear, a pattern that matches everything leaves the tables out.
bool adapts_table(const std::string& text, const NamePattern& owners, const Strings& modules) {
  return std::ranges::any_of(modules, [&](const std::string& module) {
    return spells_out(text, module) &&
           (owners.matches_owner(module + ".weight") ||
            owners.matches_owner(split(module, '.').back() + ".weight"));
  });
}

using Modules = std::vector<std::pair<std::string, std::string>>;

// Each weight, by the names of the modules that hold it: in Transformers, and then in Weft.
std::array<Modules, 2> modules_of(const ModelOptions& model) {
  std::vector<TensorPair> pairs;
  try {
    pairs = huggingface_tensors(model);
  } catch (const Error&) {
    // Transformers has no such model, so there are only Weft's names.
  }
  Modules theirs;
  Modules ours;
  for (const Parameter& parameter : parameters_of(model)) {
    const auto pair = std::ranges::find(pairs, parameter.name, &TensorPair::name);
    for (int64_t layer = 0; parameter.is_trained() && layer < parameter.layers.elements();
         ++layer) {
      const std::string weight = parameter.layer_name(layer);
      const auto add = [&](Modules& modules, const std::string& name) {
        modules.emplace_back('.' + name.substr(0, name.rfind('.') + 1), weight);
      };
      add(ours, weight);
      for (const std::string& module : table_modules(weight, model.tied))
        add(module.starts_with("decoder") ? ours : theirs, module + ".weight");
      if (pair == pairs.end()) continue;
      const int64_t number = parameter.layer_number(layer) * pair->layer_step + pair->first_layer;
      add(theirs, join(split(pair->their_name, '*'), std::to_string(number)));
    }
  }
  return {std::move(theirs), std::move(ours)};
}

std::set<std::string> weights_in(const std::array<Modules, 2>& index, const std::string& entry) {
  const std::string levels = '.' + join(split(entry, '/'), ".") + '.';
  std::set<std::string> found;
  for (const Modules& modules : index) {
    for (const auto& [module, weight] : modules) {
      if (module.find(levels) != std::string::npos) found.insert(weight);
    }
    if (!found.empty()) break;
  }
  return found;
}

std::set<std::string> weights_named(const Setting<Strings>& modules, const ModelOptions& model) {
  std::set<std::string> all;
  if (modules.value.empty()) return all;
  const auto index = modules_of(model);
  for (const std::string& entry : modules.value) {
    std::set<std::string> found = weights_in(index, entry);
    if (found.empty())
      fail(
          "{}: the model has no module '{}'; give names such as lm_head, embed_tokens, "
          "input_layernorm or layers_0/mlp",
          modules.cited, excerpt(entry));
    all.merge(found);
  }
  return all;
}

}  // namespace

AdapterSizes::AdapterSizes(FunctionRef<Json(const std::string&)> value_of)
    : usual_{value_of("lora.lora_rank"), value_of("lora.lora_alpha")} {
  constexpr int64_t kLargestRank = 65536;
  for (const std::string key : {kRankPatternKey, "lora.alpha_pattern"}) {
    const Json patterns = value_of(key);
    for (const auto& item : patterns.items()) {
      const Json& value = item.value();
      const bool is_rank = key == kRankPatternKey;
      if (!value.is_number() || value <= 0 ||
          (is_rank && (!value.is_number_integer() || value > kLargestRank)))
        fail("{}: '{}' has {}; give {}", key, excerpt(item.key()), excerpt(dump_json(value)),
             is_rank ? fmt::format("a whole number from 1 to {}", kLargestRank)
                     : "a number above 0");
      exceptions_.push_back({key, item.key(), {item.key(), key}, value});
    }
  }
}

// Of several patterns that match, the first counts.
AdapterSize AdapterSizes::of(const std::string& weight) const {
  AdapterSize size = usual_;
  for (auto one = exceptions_.rbegin(); one != exceptions_.rend(); ++one) {
    if (!one->owners.matches_owner(weight)) continue;
    if (one->key == kRankPatternKey) {
      size.rank = static_cast<int64_t>(one->value);
    } else {
      size.alpha = one->value;
    }
  }
  return size;
}

void AdapterSizes::require_used(const std::map<std::string, AdapterSize>& adapted) const {
  for (const Exception& one : exceptions_) {
    if (std::ranges::none_of(
            adapted, [&](const auto& entry) { return one.owners.matches_owner(entry.first); }))
      fail(
          "{}: '{}' matches no layer with an adapter; their paths are like "
          "decoder/layers_0/self_attention/query",
          one.key, excerpt(one.text));
  }
}

std::set<std::string> weights_in_modules(const ModelOptions& model, const Strings& entries) {
  const auto index = modules_of(model);
  std::set<std::string> all;
  for (const std::string& entry : entries) all.merge(weights_in(index, entry));
  return all;
}

bool names_a_table(const std::string& owners) {
  return std::ranges::any_of(table_modules(kEmbeddingName, true),
                             [&](const std::string& module) { return spells_out(owners, module); });
}

Adapters find_adapters(const AdapterOptions& options, const ModelOptions& model) {
  const std::string& text = options.module_path;
  const NamePattern owners(text.empty() ? kUsualOwners : text, options.module_path.cited);
  const std::set<std::string> excluded = weights_named(options.excluded_modules, model);
  Adapters adapters = {.whole = weights_named(options.saved_modules, model),
                       .has_magnitudes = options.uses_dora};
  for (const Parameter& parameter : parameters_of(model)) {
    const Strings modules = table_modules(parameter.name, model.tied);
    if (modules.empty() && !parameter.name.ends_with(".kernel")) continue;
    const std::vector<bool> is_matched = modules.empty()
                                             ? owners.matches_owner(parameter)
                                             : std::vector{adapts_table(text, owners, modules)};
    for (int64_t layer = 0; layer < std::ssize(is_matched); ++layer) {
      const std::string name = parameter.layer_name(layer);
      if (!is_matched[layer] || excluded.contains(name) || adapters.whole.contains(name)) continue;
      int64_t& largest = adapters.largest_ranks[parameter.name];
      largest = std::max(largest, (adapters.sizes[name] = options.sizes.of(name)).rank);
    }
  }
  options.sizes.require_used(adapters.sizes);
  return adapters;
}

}  // namespace weft
