#include "weft/job/options/data_files.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/config/setting.h"
#include "weft/data/catalog/slices.h"
#include "weft/job/options/tokenizer.h"

namespace weft {
namespace {

constexpr const char* kMixtureKey = "grain_train_mixture_config_path";

// Whether `key` is left over from an earlier layer, such as a file whose data an argument replaced.
bool is_overruled(const Config& config, const std::string& key, const std::string& by) {
  return !config.is_set(key) || config.origin(key).layer < config.origin(by).layer;
}

// The first of these that has a value, or "".
std::string first_given(const Config& config, const Strings& keys) {
  const auto found =
      std::ranges::find_if(keys, [&](const std::string& key) { return !config.text(key).empty(); });
  return found == keys.end() ? "" : *found;
}

std::string tfds_key(const Config& config, const std::string& name_key) {
  if (!config.text("dataset_path").empty()) return "dataset_path";
  return config.is_set(name_key) ? name_key : "";
}

// Grain falls back on the others' keys. Empty if there is no data.
std::string training_key(const Config& config) {
  const std::string& type = config.text("dataset_type");
  if (type == "hf") return first_given(config, {"hf_train_files", "hf_path"});
  std::string tfds = tfds_key(config, "dataset_name");
  if (type == "tfds" || type == "c4_mlperf")
    return tfds.empty() && config.is_set("dataset_type") ? "dataset_name" : tfds;
  std::string key =
      first_given(config, {kMixtureKey, "grain_train_files", "hf_train_files", "hf_path"});
  return key.empty() ? tfds : key;
}

bool is_tfds_key(const std::string& key) { return key.find("dataset_") != std::string::npos; }

bool holds_out(const Config& config) { return config.real("validation_fraction") > 0; }

std::string spec_key_of(const Config& config, Split split) {
  if (split == Split::kTrain || holds_out(config)) return "train_split";
  const bool is_hfs =
      !config.text("hf_eval_split").empty() && !is_tfds_key(training_key(config)) &&
      !(config.is_set("eval_split") && is_overruled(config, "hf_eval_split", "eval_split"));
  return is_hfs ? "hf_eval_split" : "eval_split";
}

bool evaluates_on_split_train(const Config& config) {
  const Strings names =
      parse_spec(setting<std::string>(config, spec_key_of(config, Split::kEval))).names();
  return std::ranges::count(names, "train") == std::ssize(names);
}

std::string evaluation_files_key(const Config& config) {
  const std::string grain = "grain_eval_files";
  const std::string hf = "hf_eval_files";
  if (config.text(grain).empty() || config.text(hf).empty())
    return first_given(config, {grain, hf});
  if (config.origin(grain).layer == config.origin(hf).layer)
    fail("{} and {} both name the evaluation data; set one", config.cite(grain), config.cite(hf));
  return is_overruled(config, grain, hf) ? hf : grain;
}

// Failing files of its own, evaluation takes another split of training's source.
std::string evaluation_key(const Config& config) {
  if (holds_out(config)) return training_key(config);
  if (std::string own = evaluation_files_key(config); !own.empty()) return own;
  std::string key = training_key(config);
  const bool is_grains = key.starts_with("grain_");
  if (!key.empty() && !is_grains && key != "hf_train_files") return key;
  if (!key.empty() && (evaluates_on_split_train(config) ||
                       (is_grains && has_evaluation_share(config.text("mmap_npy_split")))))
    return key;
  const bool has_folder = key == "hf_train_files" && !config.text("hf_data_dir").empty();
  if (has_folder || !config.text("hf_path").empty()) return "hf_path";
  return tfds_key(config, "eval_dataset_name");
}

std::string data_key(const Config& config, Split split) {
  return split == Split::kTrain ? training_key(config) : evaluation_key(config);
}

// With dataset_type, the user has chosen among the sources' keys.
void require_details_are_read(const Config& config) {
  const std::string train = training_key(config);
  const std::string eval = evaluation_key(config);
  if (config.is_set("dataset_type") || train.empty()) return;
  const bool reads_hf = train.starts_with("hf_") || eval.starts_with("hf_");
  for (const auto& [key, is_read] : {std::pair("hf_name", reads_hf),
                                     {"hf_data_dir", reads_hf},
                                     {"hf_eval_split", !is_tfds_key(train)},
                                     {"eval_dataset_name", is_tfds_key(eval)}}) {
    if (is_read || !config.origin(key).is_changed || config.text(key).empty() ||
        is_overruled(config, key, train) || (!eval.empty() && is_overruled(config, key, eval)))
      continue;
    fail("{} does not apply to {}; remove it", config.cite(key), config.cite(train));
  }
}

void require_one_evaluation(const Config& config) {
  if (!holds_out(config)) return;
  for (const char* key :
       {"grain_eval_files", "hf_eval_files", "eval_dataset_name", "eval_split", "hf_eval_split"}) {
    if (config.origin(key).is_changed)
      fail("{} and {} both give the evaluation data; set one", config.cite("validation_fraction"),
           config.cite(key));
  }
}

void require_images_are_read(const Config& config) {
  if (declines_images(config) || (reads_images(config) && reads_examples(config))) return;
  for (const char* key : {"train_image_column", "eval_image_column", "image_root"}) {
    if (config.is_set(key) && config.value(key) != Json(""))
      fail("{}, but {}", config.cite(key), kImagesAreNotRead);
  }
}

std::optional<Format> chosen_format(const Config& config) {
  static const std::map<std::string, Format> kFormats = {
      {"text", Format::kText},         {"jsonl", Format::kJsonLines},
      {"tfrecord", Format::kTfRecord}, {"arrayrecord", Format::kArrayRecord},
      {"parquet", Format::kParquet},   {"mmap", Format::kMegatron},
      {"mmap_npy", Format::kMegatron}, {"json", Format::kJsonLines},
      {"csv", Format::kCsv},           {"tsv", Format::kTsv}};
  if (!config.is_set("grain_file_type")) return std::nullopt;
  return kFormats.at(config.text("grain_file_type"));
}

GrainFiles grain_files(const Config& config, const std::string& key) {
  return {.patterns = config.text(key == kMixtureKey ? "grain_train_files" : key),
          .mixture_file = key == kMixtureKey ? config.text(key) : "",
          .format = chosen_format(config),
          .joins_sentences = config.flag("mmap_split_sentences"),
          .shares = setting<std::string>(config, "mmap_npy_split"),
          .allows_shares = config.text("grain_file_type") == "mmap_npy"};
}

HuggingFaceFiles huggingface_files(const Config& config, const std::string& key) {
  HuggingFaceFiles files = {.path = setting<std::string>(config, "hf_path"),
                            .pattern = key == "hf_path" ? "" : config.text(key),
                            .name = config.text("hf_name"),
                            .data_dir = config.text("hf_data_dir"),
                            .is_by_words = config.text("hf_file_choice") == "by_words"};
  for (const char* detail : {"hf_data_dir", "hf_name"}) {
    if (!config.text(detail).empty() && !is_overruled(config, detail, "hf_path"))
      files.cited_detail = config.cite(detail);
  }
  return files;
}

DataLocation data_location(const Config& config, Split split) {
  const std::string key = data_key(config, split);
  const std::string spec_key = spec_key_of(config, split);
  DataLocation location = {.spec = setting<std::string>(config, spec_key),
                           .is_spec_stale = !key.empty() && is_overruled(config, spec_key, key),
                           .is_for_evaluation = key.ends_with("_eval_files"),
                           .cited_source = key.empty() ? "" : config.cite(key),
                           .cited = cite_data(config, split)};
  if (key.empty()) {
    const std::string choice = split == Split::kTrain ? "dataset_type" : spec_key;
    location.catalog = NoFiles{config.is_set(choice) ? config.cite(choice) : ""};
  } else if (key.starts_with("grain_")) {
    location.catalog = grain_files(config, key);
  } else if (is_tfds_key(key)) {
    const bool has_own_name = split == Split::kEval && config.is_set("eval_dataset_name");
    location.catalog = TfdsFiles{
        setting<std::string>(config, "dataset_path"),
        setting<std::string>(config, has_own_name ? "eval_dataset_name" : "dataset_name")};
  } else {
    location.catalog = huggingface_files(config, key);
  }
  return location;
}

// Weights that carry no tokenizer were trained with that of their model_name.
ExpectedTokenizer expected_tokenizer(const Config& config) {
  const TokenizerOptions options = tokenizer_options(config);
  if (!config.text("tokenizer_path").empty())
    return {options.location, config.cite("tokenizer_path"), true};
  if (options.overrides_model || weights_path(config).empty()) return {};
  return {options.location, "that of " + config.cite("model_name")};
}

}  // namespace

DataFiles data_files(const Config& config, Split split) {
  require_details_are_read(config);
  require_one_evaluation(config);
  require_images_are_read(config);
  return {split, data_location(config, Split::kTrain), data_location(config, Split::kEval),
          expected_tokenizer(config)};
}

DataFiles training_files(const Config& config) {
  return {.train = data_location(config, Split::kTrain), .tokenizer = expected_tokenizer(config)};
}

bool has_train_data(const Config& config) {
  return config.text("dataset_type") != "synthetic" && !training_key(config).empty();
}

bool has_eval_data(const Config& config) {
  if (config.text("dataset_type") == "synthetic") return false;
  if (holds_out(config) || !evaluation_files_key(config).empty()) return true;
  const std::string key = training_key(config);
  const std::string spec_key = spec_key_of(config, Split::kEval);
  if (is_tfds_key(evaluation_key(config)))
    return config.is_set(spec_key) || config.is_set("eval_dataset_name");
  if (key.empty()) return false;
  if (evaluates_on_split_train(config) || has_evaluation_share(config.text("mmap_npy_split")))
    return true;
  // The name of a split goes with the data that it was set for.
  return !is_overruled(config, spec_key, key) &&
         (key == "hf_path" || config.origin(spec_key).is_changed);
}

void settle_data_to_score(Config& config) {
  const std::string key = training_key(config);
  if (key.empty() || key != evaluation_key(config) || config.origin(key).layer <= Layer::kPreset ||
      !is_overruled(config, "train_split", key))
    return;
  const std::string spec_key = spec_key_of(config, Split::kEval);
  config.set("train_split", config.text(spec_key), config.origin(spec_key));
}

std::string cite_data(const Config& config, Split split) {
  if (config.text("dataset_type") == "synthetic") return config.cite("dataset_type");
  const std::string key = data_key(config, split);
  const std::string spec_key = spec_key_of(config, split);
  return config.cite(key.empty() ? key_for(split, "grain_{}_files") : key) +
         (config.origin(spec_key).is_changed ? ", " + config.cite(spec_key) : "") +
         (holds_out(config) ? ", " + config.cite("validation_fraction") : "");
}

}  // namespace weft
