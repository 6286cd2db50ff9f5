#include "weft/job/model_match.h"

#include "weft/base/error.h"
#include "weft/config/images.h"
#include "weft/config/load.h"
#include "weft/io/json.h"
#include "weft/job/options/model.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/saved_keys.h"
#include "weft/models/hf/huggingface.h"
#include "weft/tokenizer/comparison.h"

namespace weft {
namespace {

bool is_from_preset(const Config& config, const std::string& key) {
  return config.origin(key).layer == Layer::kPreset;
}

// Several sets of keys can make one model, and Transformers' form of it is the same for all.
bool is_same_without_preset(const Checkpoint& checkpoint, const Config& config) {
  ConfigSources sources = {.inherited_from = checkpoint.path(), .is_without_devices = true};
  for (const Key& key : all_keys()) {
    if (key.role != KeyRole::kModel) continue;
    if (config.is_set(key.name) && !is_from_preset(config, key.name)) {
      sources.inherited[key.name] = dump_json(config.value(key.name));
    } else if (checkpoint.config().contains(key.name)) {
      sources.inherited[key.name] = checkpoint.config().at(key.name);
    }
  }
  sources.inherited["use_multimodal"] = reads_images(config) ? "true" : "false";
  for (const char* key : {"max_position_embeddings", "max_target_length", "base_context_length"})
    sources.inherited[key] = dump_json(config.value(key));
  try {
    return huggingface_config(load_config(sources)) == huggingface_config(config);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void keep_unscaled_rope(const std::map<std::string, std::string>& saved, Config& config) {
  const auto found = saved.find("rope_type");
  if (found != saved.end() && parse_json(found->second) == "default" &&
      is_from_preset(config, "rope_type") &&
      to_lower(config.text("model_name")).starts_with("llama3.3"))
    config.set("rope_type", "default", {Layer::kCheckpoint, "the checkpoint"});
}

void require_same_model(const Checkpoint& checkpoint, Config& config) {
  if (checkpoint.config().empty()) return;
  Problems problems;
  for_each_change(checkpoint.config(), config, [&](const Key& key, const std::string& change) {
    // A job that reads no images may leave the vision tower out, and no layer reads that length.
    if (key.role != KeyRole::kModel || !config.is_set(key.name) ||
        contains({"use_multimodal", "max_position_embeddings"}, key.name) ||
        (key.has(KeyTag::kImages) && !reads_images(config)))
      return;
    if (is_from_preset(config, key.name)) {
      problems.add("{}", change);
    } else {
      config.warn("the model differs from the checkpoint's, as was asked: " + change);
    }
  });
  if (problems.empty() || is_same_without_preset(checkpoint, config)) return;
  problems.raise_if_any(
      fmt::format("{} is another model than {}. Remove model_name, since the checkpoint has its "
                  "own keys; or to "
                  "change one, pass it with override_model_config=true",
                  config.cite("model_name"), checkpoint.path()));
}

void require_suitable_import(const Checkpoint& checkpoint, const Config& config) {
  const std::optional<ImportFacts>& facts = checkpoint.store().imported;
  if (!facts) return;
  if (reads_images(config) && !facts->tower_obstacle.empty())
    fail("{}, but {} cannot be read with images: {}", config.cite("use_multimodal"), facts->folder,
         facts->tower_obstacle);
  if (facts->pairs_neighbours == model_options(config).rope.interleaved) return;
  fail("{} pairs other features than {} does, which would scramble its attention; remove the key",
       config.cite(config.origin("rope_interleave").layer > Layer::kCheckpoint ? "rope_interleave"
                                                                               : "rope_type"),
       facts->folder);
}

void require_own_tokenizer(const Checkpoint& checkpoint, const Config& config) {
  if (!config.is_set("tokenizer_path") || config.flag("override_tokenizer")) return;
  const std::string own = checkpoint.tokenizer_path();
  const std::string given = tokenizer_options(config).location;
  if (own.empty() || given.empty() || own == given) return;
  std::optional<std::string> difference;
  try {
    difference = id_difference(Tokenizer::load(own), Tokenizer::load(given));
  } catch (const Error&) {
    // The given one stands in for one that cannot be read, or else fails where it is needed.
  }
  if (difference)
    fail(
        "the tokenizer of {} and {} give different ids: {}. Remove tokenizer_path, or add "
        "override_tokenizer=true if the model is to learn the new ones",
        checkpoint.path(), config.cite("tokenizer_path"), *difference);
}

}  // namespace weft
