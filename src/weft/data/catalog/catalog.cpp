// Which key selects a split's data, and the checks that need the files.
#include "weft/data/catalog/catalog.h"

#include <algorithm>
#include <set>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/data/catalog/sources.h"
#include "weft/data/catalog/tokenizer_record.h"
#include "weft/io/json.h"
#include "weft/job/options/tokenizer.h"

namespace weft {
namespace {

// The first of these that has a value, or "".
std::string first_given(const Config& config, const Strings& keys) {
  const auto found = std::ranges::find_if(
      keys, [&](const std::string& key) { return !text_or_empty(config, key).empty(); });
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

std::string spec_key_of(const Config& config, Split split) {
  if (split == Split::kTrain) return "train_split";
  const bool is_hfs =
      !text_or_empty(config, "hf_eval_split").empty() && !is_tfds_key(training_key(config)) &&
      !(config.is_set("eval_split") && is_overruled(config, "hf_eval_split", "eval_split"));
  return is_hfs ? "hf_eval_split" : "eval_split";
}

SplitSpec spec_of(const Config& config, Split split) {
  const std::string key = spec_key_of(config, split);
  try {
    return SplitSpec(config.text(key));
  } catch (const Error& error) {
    fail("{}: {}", config.cite(key), error.what());
  }
}

bool evaluates_on_split_train(const Config& config) {
  const Strings names = spec_of(config, Split::kEval).names();
  return std::ranges::count(names, "train") == std::ssize(names);
}

std::string evaluation_files_key(const Config& config) {
  const std::string grain = "grain_eval_files";
  const std::string hf = "hf_eval_files";
  if (config.text(grain).empty() || text_or_empty(config, hf).empty())
    return first_given(config, {grain, hf});
  if (config.origin(grain).layer == config.origin(hf).layer)
    fail("{} and {} both name the evaluation data; set one", config.cite(grain), config.cite(hf));
  return is_overruled(config, grain, hf) ? hf : grain;
}

// Failing files of its own, evaluation takes another split of training's source.
std::string evaluation_key(const Config& config) {
  if (std::string own = evaluation_files_key(config); !own.empty()) return own;
  std::string key = training_key(config);
  const bool is_grains = key.starts_with("grain_");
  if (!key.empty() && !is_grains && key != "hf_train_files") return key;
  if (!key.empty() &&
      (evaluates_on_split_train(config) || (is_grains && has_evaluation_share(config))))
    return key;
  const bool has_folder = key == "hf_train_files" && !text_or_empty(config, "hf_data_dir").empty();
  if (has_folder || !config.text("hf_path").empty()) return "hf_path";
  return tfds_key(config, "eval_dataset_name");
}

std::string data_key(const Config& config, Split split) {
  return split == Split::kTrain ? training_key(config) : evaluation_key(config);
}

enum class Slices { kApplied, kIgnored };

std::vector<FileSet> locate_data(const Config& config, Split split, Slices slices) {
  const std::string key = data_key(config, split);
  if (key.empty() && split == Split::kTrain) {
    fail(
        "there is no training data{}; set grain_train_files to a glob of the files, or hf_path or "
        "dataset_name to a data set",
        config.is_set("dataset_type") ? " for " + config.cite("dataset_type") : "");
  }
  if (key.empty()) {
    const std::string spec_key = spec_key_of(config, split);
    fail(
        "there is no evaluation data{}; set grain_eval_files to a glob of the files, or {}, or "
        "turn evaluation off with eval_interval=-1",
        config.is_set(spec_key) ? " for " + config.cite(spec_key) : "", kHoldOutAdvice);
  }
  const SplitSpec spec = spec_of(config, split);
  const DataQuery query = {config, split, key, spec_key_of(config, split),
                           slices == Slices::kApplied ? spec : spec.unsliced()};
  if (key.starts_with("grain_")) return find_grain(query);
  return {is_tfds_key(key) ? find_tfds(query) : find_huggingface(query)};
}

// By each file's one spelling, the ranges of its records.
using RecordRanges = std::map<std::string, std::set<std::pair<int64_t, int64_t>>>;

RecordRanges ranges_of(const std::vector<FileSet>& sets) {
  RecordRanges ranges;
  for (const FileSet& set : sets) {
    for (const DataFile& file : set.files)
      ranges[canonical_path(file.path)].emplace(file.first, file.end);
  }
  return ranges;
}

std::optional<std::string> file_in_both(const RecordRanges& some, const RecordRanges& others) {
  for (const auto& [path, ranges] : some) {
    if (!others.contains(path)) continue;
    for (const auto& [first, end] : ranges) {
      for (const auto& other : others.at(path)) {
        if (std::max(first, other.first) < std::min(end, other.second)) return path;
      }
    }
  }
  return std::nullopt;
}

void require_unseen(const Config& config, const std::vector<FileSet>& evaluated) {
  if (training_key(config).empty()) return;
  const RecordRanges scored = ranges_of(evaluated);
  try {
    if (!file_in_both(scored, ranges_of(locate_data(config, Split::kTrain, Slices::kIgnored))))
      return;
  } catch (const Error&) {
    return;  // A job that only evaluates does not need the training files to be there.
  }
  const RecordRanges trained = ranges_of(locate_data(config, Split::kTrain, Slices::kApplied));
  const std::optional<std::string> path = file_in_both(scored, trained);
  const bool is_named =
      !evaluation_files_key(config).empty() ||
      config.text(spec_key_of(config, Split::kEval)) == config.text("train_split");
  if (!path || (is_named && scored == trained)) return;
  fail(
      "the evaluation data ({}) overlaps the training data ({}) in {}. Give evaluation files that "
      "training does not match, or {}. To score the training data, give the same value for both, "
      "or run `weft eval --train`",
      cite_data(config, Split::kEval), cite_data(config, Split::kTrain), *path, kHoldOutAdvice);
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
    if (is_read || !config.origin(key).is_changed || text_or_empty(config, key).empty() ||
        is_overruled(config, key, train) || (!eval.empty() && is_overruled(config, key, eval)))
      continue;
    fail("{} does not apply to {}; remove it", config.cite(key), config.cite(train));
  }
}

void require_images_are_read(const Config& config) {
  if (declines_images(config) || (reads_images(config) && reads_examples(config))) return;
  for (const char* key : {"train_image_column", "eval_image_column", "image_root"}) {
    if (config.is_set(key) && config.value(key) != Json(""))
      fail("{}, but {}", config.cite(key), kImagesAreNotRead);
  }
}

std::optional<TokenizerRecord> first_tokenizer_record(const Config& config) {
  for (const Split split : {Split::kTrain, Split::kEval}) {
    if (!data_key(config, split).starts_with("grain_")) continue;
    const std::vector<TokenizerRecord> records =
        tokenizer_records(locate_data(config, split, Slices::kIgnored));
    if (!records.empty()) return records[0];
  }
  return std::nullopt;
}

// Weights that carry no tokenizer were trained with that of their model_name.
std::optional<Tokenizer> tokenizer_of_bare_weights(const Config& config) {
  const std::string location = tokenizer_options(config).location;
  if (location.empty() || config.flag("override_tokenizer") ||
      first_given(config, {"load_parameters_path", "load_full_state_path"}).empty())
    return std::nullopt;
  try {
    return Tokenizer::load(location);
  } catch (const Error& error) {
    log_warning("the token files cannot be compared with the model's tokenizer: {}", error.what());
    return std::nullopt;
  }
}

void require_one_tokenizer(const Config& config, const std::vector<FileSet>& sets) {
  const std::vector<TokenizerRecord> records = tokenizer_records(sets);
  if (records.empty()) return;
  const auto require = [&](const Tokenizer& tokenizer, const std::string& name) {
    for (const TokenizerRecord& record : records) record.require_ids_of(tokenizer, name);
  };
  if (!config.text("tokenizer_path").empty())
    return require(Tokenizer::load(tokenizer_options(config).location),
                   config.cite("tokenizer_path"));
  if (const std::optional<Tokenizer> own = tokenizer_of_bare_weights(config))
    return require(*own, "that of " + config.cite("model_name"));
  const TokenizerRecord first = first_tokenizer_record(config).value_or(records[0]);
  require(first.load(), "that of " + first.folder);
}

}  // namespace

int64_t FileSet::bytes() const {
  int64_t total = 0;
  for (const DataFile& file : files) total += file.size;
  return total;
}

bool has_train_data(const Config& config) {
  return config.text("dataset_type") != "synthetic" && !training_key(config).empty();
}

bool has_eval_data(const Config& config) {
  if (config.text("dataset_type") == "synthetic") return false;
  if (!evaluation_files_key(config).empty()) return true;
  const std::string key = training_key(config);
  const std::string spec_key = spec_key_of(config, Split::kEval);
  if (is_tfds_key(evaluation_key(config)))
    return config.is_set(spec_key) || config.is_set("eval_dataset_name");
  if (key.empty()) return false;
  if (evaluates_on_split_train(config) || has_evaluation_share(config)) return true;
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
  const std::string key = data_key(config, split);
  const std::string spec_key = spec_key_of(config, split);
  return config.cite(key.empty() ? key_for(split, "grain_{}_files") : key) +
         (config.origin(spec_key).is_changed ? ", " + config.cite(spec_key) : "");
}

std::vector<FileSet> find_data(const Config& config, Split split) {
  require_details_are_read(config);
  require_images_are_read(config);
  std::vector<FileSet> sets = locate_data(config, split, Slices::kApplied);
  if (split == Split::kEval) require_unseen(config, sets);
  require_one_tokenizer(config, sets);
  return sets;
}

std::optional<Tokenizer> tokenizer_of_token_files(const Config& config) {
  const std::optional<TokenizerRecord> record = first_tokenizer_record(config);
  return record ? std::optional(record->load()) : std::nullopt;
}

}  // namespace weft
