#include "weft/config/data_keys.h"

#include <algorithm>
#include <vector>

#include "weft/base/error.h"
#include "weft/io/json.h"

namespace weft {
namespace {

// The one that decides comes first: training's before evaluation's, and an argument before a file.
std::vector<DataKey> given_data_keys(const Config& config) {
  std::vector<DataKey> given;
  for (const DataKey& key : kDataKeys) {
    if (config.is_set(key.name) && !config.text(key.name).empty()) given.push_back(key);
  }
  // Scripts pass dataset_path whatever the source.
  const auto rank = [&](const DataKey& key) {
    return std::tuple(key.is_for_training, std::string_view(key.name) != "dataset_path",
                      config.origin(key.name).layer);
  };
  std::ranges::stable_sort(given, std::greater(), rank);
  return given;
}

bool is_read(const DataKey& key, const Config& config) {
  const std::string& type = config.text("dataset_type");
  if (!key.is_for_training) return type != "synthetic";
  // Grain falls back on the others' keys.
  return type == key.type || (type == "c4_mlperf" && std::string_view(key.type) == "tfds") ||
         (type == "grain" && config.text("grain_train_files").empty() &&
          config.text("grain_train_mixture_config_path").empty());
}

}  // namespace

void derive_dataset_type(Config& config) {
  const std::vector<DataKey> given = given_data_keys(config);
  if (!config.is_set("dataset_type") && !given.empty())
    config.derive("dataset_type", given[0].type);
  for (const DataKey& key : given) {
    if (!is_read(key, config))
      config.warn(fmt::format("{}={} is not read, because of {}", key.name, config.text(key.name),
                              config.cite("dataset_type")));
  }
}

void require_data(const Config& config) {
  const std::vector<DataKey> given = given_data_keys(config);
  const bool is_chosen = config.is_set("dataset_type");
  if (!is_chosen && config.origin("dataset_type").layer != Layer::kCheckpoint &&
      (given.empty() || !given[0].is_for_training)) {
    fail(
        "{}no training data is named. Set grain_train_files=FILES, hf_path=DATA_SET or "
        "dataset_path=FOLDER; or dataset_type=synthetic, to train on random tokens",
        given.empty() ? "" : config.cite(given[0].name) + " is for evaluation, and ");
  }
  const auto is_given = [&](std::string_view name) {
    return std::ranges::any_of(given, [&](const DataKey& key) { return key.name == name; });
  };
  if (is_given("grain_train_files") && is_given("grain_train_mixture_config_path") &&
      config.origin("grain_train_files").layer >=
          config.origin("grain_train_mixture_config_path").layer)
    fail("{} would not be read, because of {}; remove one of them",
         config.cite("grain_train_files"), config.cite("grain_train_mixture_config_path"));
  // A choice overrides the data of its own layer and of earlier ones, and nothing else does.
  for (const DataKey& key : given) {
    if (is_read(key, config) || std::string_view(key.name) == "dataset_path") continue;
    const std::string rival = is_chosen ? "dataset_type" : given[0].name;
    const Layer own = config.origin(key.name).layer;
    if (is_chosen ? own > config.origin(rival).layer : own == config.origin(rival).layer)
      fail("{} would not be read, because of {}; add dataset_type={}, or remove one of them",
           config.cite(key.name), config.cite(rival), key.type);
  }
}

}  // namespace weft
