#include "weft/checkpoint/formats/peft.h"

#include <cmath>
#include <set>

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/huggingface_weights.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub_cache.h"
#include "weft/io/safetensors.h"
#include "weft/models/vision_in_transformers.h"

namespace weft {
namespace {

constexpr const char* kPeftWeightsFile = "adapter_model.safetensors";
constexpr std::string_view kWrapper = "base_model.model.";
constexpr std::string_view kHub = "hf://";

std::vector<TensorLayouts> factor_layouts(const ModelOptions& model, int64_t rank,
                                          const TensorStore* base) {
  std::vector<TensorLayouts> factors;
  for (const auto& [name, kernel] :
       huggingface_layouts(model, base == nullptr ? 1 : base->query_scale)) {
    for (const bool is_up : {false, true}) {
      if (std::optional<TensorLayouts> factor = kernel.of_factor(is_up, rank))
        factors.push_back(std::move(*factor));
    }
  }
  return factors;
}

Json settings_of(const std::string& path) {
  const Json settings = read_json(fetch_from(path, kPeftConfigFile).value());
  if (!settings.is_object()) fail("{} is not an object", join_path(path, kPeftConfigFile));
  return settings;
}

// Empty if it names none.
std::string named_base(const Json& settings) {
  const Json name = settings.value("base_model_name_or_path", Json());
  std::string base = name.is_string() ? name.get<std::string>() : "";
  if (base.empty() || is_remote(base) || base.starts_with('/') || base.starts_with('.') ||
      path_exists(base))
    return base;
  const Json revision = settings.value("revision", Json());
  return std::string(kHub) + base + (revision.is_string() ? '@' + revision.get<std::string>() : "");
}

WeightsIdentity recorded_base(const std::string& path, const Json& settings) {
  WeightsIdentity base;
  try {
    if (const std::optional<std::string> record = fetch_from(path, kPeftBaseFile))
      base = WeightsIdentity::from_json(read_json(*record));
  } catch (const Json::exception& error) {
    fail("{} is damaged: {}; export the adapter again", join_path(path, kPeftBaseFile),
         error.what());
  }
  base.path = named_base(settings);
  return base;
}

void require_plain_lora(const Json& settings) {
  const auto require = [&](const char* field, bool holds) {
    if (!holds)
      fail("{} is not supported as {}", field, excerpt(dump_json(settings.value(field, Json()))));
  };
  const auto given = [&](const char* field) { return settings.value(field, Json()); };
  require("peft_type", given("peft_type") == "LORA");
  require("r", given("r").is_number_integer() && given("r") > 0 && given("r") <= 65536);
  require("lora_alpha", given("lora_alpha").is_number() && given("lora_alpha") > 0);
  require("bias", given("bias").is_null() || given("bias") == "none");
  // The others change the base's weights.
  const Json start = given("init_lora_weights");
  require("init_lora_weights", !start.is_string() || contains({"gaussian", "eva", "orthogonal"},
                                                              start.get<std::string>()));
  for (const char* field : {"use_dora", "use_qalora", "lora_bias", "rank_pattern", "alpha_pattern",
                            "modules_to_save", "layer_replication", "trainable_token_indices",
                            "target_parameters", "alora_invocation_tokens", "arrow_config"})
    require(field, given(field).empty() || given(field) == false);
}

class Peft final : public TensorStore {
 public:
  Peft(const std::string& file, const std::vector<TensorLayouts>& layouts, bool sees)
      : file_(file) {
    std::map<std::string, const TensorLayouts*> by_their_name;
    for (const TensorLayouts& factor : layouts) by_their_name[factor.theirs().name] = &factor;
    Problems problems;
    for (const std::string& stored : file_.names()) {
      const std::string bare = stored.substr(stored.starts_with(kWrapper) ? kWrapper.size() : 0);
      if (name_in_tower(bare) && !sees) continue;
      const auto found =
          by_their_name.find(name_in_tower(bare).value_or(name_in_text_model(bare).value_or(bare)));
      const StoredTensor& tensor = *file_.find(stored);
      if (found == by_their_name.end()) {
        problems.add("{} has no place in the model", excerpt(stored));
      } else if (tensor.shape != found->second->theirs().shape || !is_float(tensor.dtype) ||
                 size_of(tensor.dtype) < 2) {
        problems.add("{} is {} {}, and not the floats {}", excerpt(stored), name_of(tensor.dtype),
                     format_shape(tensor.shape), format_shape(found->second->theirs().shape));
      } else {
        places_.try_emplace(tensors.emplace_back(found->second->ours()).name, stored,
                            *found->second);
      }
    }
    for (const NamedShape& factor : tensors) {
      const std::string kernel = adapted_name(factor.name);
      if (!places_.contains(kernel + std::string(kAdapterUp)) ||
          !places_.contains(kernel + std::string(kAdapterDown)))
        problems.add("{} has only one of its two factors", kernel);
    }
    if (tensors.empty()) problems.add("it has nothing for this model");
    problems.raise_if_any(fmt::format("the adapter {} does not fit the model", file));
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    const auto& [stored, layouts] = places_.at(name);
    const std::vector<std::byte> bytes =
        widen_to_float32(file_.find(stored)->dtype, file_.read(stored));
    std::vector<float> ours(bytes.size() / sizeof(float));
    layouts.to_ours(layouts.theirs().whole(),
                    {reinterpret_cast<const float*>(bytes.data()), ours.size()}, ours);
    copy_overlap(layouts.ours().whole(), ours, box, values);
  }

 private:
  SafetensorsReader file_;
  std::map<std::string, std::pair<std::string, TensorLayouts>> places_;
};

// Matches the layers that have these factors, whatever their numbers.
std::string owners_of(const std::vector<NamedShape>& factors) {
  std::set<std::string> paths;
  for (const NamedShape& factor : factors) {
    Strings levels = split(factor.name, '.');
    levels.pop_back();
    for (std::string& level : levels) {
      if (level.find("layers_") != std::string::npos || level.starts_with("encoderblock_"))
        level.erase(level.rfind('_'));
    }
    paths.insert(join(levels, "/"));
  }
  return "^(" + join({paths.begin(), paths.end()}, "|") + ")$";
}

// A loaded model's modules are not always named as its files' tensors are.
std::string name_in_memory(std::string name, const ModelOptions& model, bool has_towers) {
  constexpr std::string_view kSiglip = "vision_tower.vision_model.";
  const bool is_llama = model.block == "llama4";
  if (name.starts_with(kSiglip)) return "model.vision_tower." + name.substr(kSiglip.size());
  if (!has_towers || name_in_tower(name)) return name;
  if (is_llama) return "language_model." + name;
  return name.starts_with("model.") ? name.insert(name.find('.'), ".language_model") : name;
}

}  // namespace

bool is_peft_adapter(const std::string& path) {
  if (path.starts_with(kHub))
    return !fetch_from(path, kModelConfigFile) && fetch_from(path, kPeftConfigFile);
  return is_file(join_path(path, kPeftConfigFile)) && !is_file(join_path(path, kModelConfigFile));
}

WeightsIdentity peft_base_of(const std::string& path) {
  WeightsIdentity base = recorded_base(path, settings_of(path));
  if (base.path.empty())
    fail("{0} names no base model; set load_parameters_path=WEIGHTS lora.lora_restore_path={0}",
         path);
  return base;
}

Adapter read_peft_adapter(const std::string& path, const ModelOptions& model,
                          const TensorStore* base) {
  const Json settings = settings_of(path);
  try {
    require_plain_lora(settings);
  } catch (const Error& error) {
    fail("{}: {}; merge the adapter with PEFT, and load the result",
         join_path(path, kPeftConfigFile), error.what());
  }
  const std::optional<std::string> file = fetch_from(path, kPeftWeightsFile);
  if (!file)
    fail("{} has no {}. Weft does not read PyTorch's pickles; save the adapter again with PEFT",
         path, kPeftWeightsFile);
  const int64_t rank = settings["r"];
  const double alpha = settings["lora_alpha"].get<double>() *
                       (settings.value("use_rslora", Json()) == true ? std::sqrt(rank) : 1);
  const auto store =
      std::make_shared<Peft>(*file, factor_layouts(model, rank, base), model.vision.has_value());
  return {path,           rank, alpha, owners_of(store->tensors), recorded_base(path, settings),
          store->tensors, store};
}

int64_t write_peft_adapter(const std::string& folder, const Adapter& adapter,
                           const ModelOptions& model, const Checkpoint* base) {
  const std::vector<TensorLayouts> layouts =
      factor_layouts(model, adapter.rank, base == nullptr ? nullptr : &base->store());
  const bool has_towers = model.vision || (base != nullptr && base->store().has_towers);
  std::vector<StoredTensor> stored;
  std::vector<const TensorLayouts*> sources;
  std::set<std::string> modules;
  int64_t count = 0;
  for (const NamedShape& factor : adapter.factors) {
    const auto found = std::ranges::find(layouts, factor.name,
                                         [](const TensorLayouts& one) { return one.ours().name; });
    if (found == layouts.end() || found->ours().shape != factor.shape)
      fail("Transformers has no layer for {}; merge the adapter with --to hf", factor.name);
    const std::string name = name_in_memory(found->theirs().name, model, has_towers);
    modules.insert(name.substr(0, name.rfind(".lora_")));
    count += stored
                 .emplace_back(StoredTensor{std::string(kWrapper) + name, DType::kFloat32,
                                            found->theirs().shape})
                 .elements();
    sources.push_back(&*found);
  }
  const File file =
      start_safetensors(join_path(folder, kPeftWeightsFile), stored, {{"format", "pt"}});
  for (const TensorLayouts* factor : sources) {
    const std::vector<float> ours = adapter.store->read_whole(factor->ours());
    std::vector<float> theirs(ours.size());
    factor->to_theirs(factor->theirs().whole(), ours, theirs);
    file.write(std::as_bytes(std::span(theirs)));
  }
  file.sync();

  Json settings = {{"peft_type", "LORA"},       {"task_type", "CAUSAL_LM"},
                   {"r", adapter.rank},         {"lora_alpha", adapter.alpha},
                   {"lora_dropout", 0.0},       {"bias", "none"},
                   {"target_modules", modules}, {"fan_in_fan_out", model.block == "gpt3"},
                   {"inference_mode", true}};
  if (base != nullptr) {
    const WeightsIdentity identity = describe_base(*base, model.vision.has_value());
    write_file(join_path(folder, kPeftBaseFile), dump_json(identity.to_json(), 2) + '\n');
    const bool is_on_hub = base->path().starts_with(kHub);
    const Strings parts =
        is_on_hub ? split(base->path().substr(kHub.size()), '@') : Strings{identity.path};
    settings["base_model_name_or_path"] = parts[0];
    if (parts.size() > 1) settings["revision"] = parts[1];
  }
  write_file(join_path(folder, kPeftConfigFile), dump_json(settings, 2) + '\n');
  return count;
}

}  // namespace weft
