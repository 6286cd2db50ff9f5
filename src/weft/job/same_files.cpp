#include "weft/job/same_files.h"

#include <algorithm>
#include <set>

#include "weft/base/log.h"
#include "weft/config/data_keys.h"
#include "weft/data/catalog/slices.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/remote/hub.h"
#include "weft/job/options/data_files.h"

namespace weft {
namespace {

constexpr const char* kCommitsKey = "hf_commits";
constexpr const char* kChoiceKey = "hf_file_choice";

void pin_listed_commits(const Config& config) {
  for (const std::string& item : split(config.text(kCommitsKey), ',')) {
    if (item.empty()) continue;
    const Strings sides = split(item, '=');
    if (sides.size() != 2 || !sides[0].starts_with("hf://") || !is_plain_hub_name(sides[1]))
      fail("{} is not a list such as hf://datasets/org/name=COMMIT", config.cite(kCommitsKey));
    pin_hub_commit(sides[0], sides[1]);
  }
}

// Other data is not listed once more for nothing.
bool may_read_the_hub(const Config& config) {
  if (config.text("dataset_type") == "synthetic") return false;
  std::string places = config.text("hf_data_dir");
  for (const DataKey& key : kDataKeys) places += config.text(key.name);
  if (!is_remote(config.text("hf_path"))) places += huggingface_folder(config.text("hf_path"));
  if (const std::string mixture = expand_home(config.text("grain_train_mixture_config_path"));
      !mixture.empty() && config.text("dataset_type") == "grain" && is_file(mixture))
    places += read_file(mixture, 64 << 20);
  return places.find("hf://") != std::string::npos;
}

// None if they cannot be found.
std::vector<DataFile> files_if_found(const Config& config, Split split) {
  try {
    return find_data(data_files(config, split)).at(0).files;
  } catch (const Error&) {
    return {};
  }
}

bool are_same_files(const std::vector<DataFile>& some, const std::vector<DataFile>& others) {
  const auto facts = [](const DataFile& file) {
    return std::tie(file.path, file.format, file.separator, file.rows_field);
  };
  return std::ranges::equal(some, others, {}, facts, facts);
}

// A file that a run trained on, though it belongs to an evaluation split.
std::optional<std::string> leaked_file(Config config, const std::vector<DataFile>& trained) {
  if (!config.text("hf_train_files").empty()) return std::nullopt;
  std::set<std::string> paths;
  for (const DataFile& file : trained) paths.insert(file.path);
  for (const DataFile& file : files_if_found(config, Split::kTrain)) paths.erase(file.path);
  const Strings wanted = SplitSpec(config.text("train_split")).names();
  for (const char* name : {"test", "validation"}) {
    if (contains(wanted, name)) continue;
    config.derive("train_split", name);
    for (const DataFile& file : files_if_found(config, Split::kTrain)) {
      if (paths.contains(file.path)) return file.path;
    }
  }
  return std::nullopt;
}

bool names_same_data(const Config& config, const std::map<std::string, std::string>& saved) {
  const Strings keys = {"hf_path", "hf_name", "hf_data_dir", "hf_train_files"};
  return std::ranges::all_of(keys, [&](const std::string& key) {
    return saved.contains(key) && parse_json(saved.at(key)) == config.value(key);
  });
}

// For a run that was saved before there was a choice.
bool must_choose_by_words(const Config& config) {
  const auto is_empty = [&](const char* key) { return config.text(key).empty(); };
  if (config.text("dataset_type") == "synthetic" ||
      (is_empty("hf_path") && is_empty("hf_train_files") && is_empty("hf_eval_files")))
    return false;
  Config then = config;
  then.derive(kChoiceKey, "by_words");
  const std::vector<DataFile> trained = files_if_found(then, Split::kTrain);
  if (trained.empty()) return false;
  if (are_same_files(trained, files_if_found(config, Split::kTrain))) {
    if (!has_eval_data(config)) return false;
    const std::vector<DataFile> scored = files_if_found(then, Split::kEval);
    return !scored.empty() && !are_same_files(scored, files_if_found(config, Split::kEval));
  }
  const std::optional<std::string> leaked = leaked_file(config, trained);
  if (leaked) {
    log_warning("the run has trained on {}, which is for evaluation; its files are chosen anew",
                *leaked);
  }
  return !leaked;
}

}  // namespace

std::function<void(Config&)> same_files_as(const std::map<std::string, std::string>* saved,
                                           const Config& config, bool is_plain_resume,
                                           Processes& processes) {
  const Strings answers = processes.gather_results(Channel::kMain, [&] {
    Json values = Json::object();
    if (processes.rank() != 0 || saved == nullptr) return dump_json(values);
    if (is_plain_resume && saved->contains(kCommitsKey) && !config.is_set(kCommitsKey))
      values[kCommitsKey] = parse_json(saved->at(kCommitsKey));
    if (config.is_set(kChoiceKey) || !(is_plain_resume || names_same_data(config, *saved)))
      return dump_json(values);
    pin_listed_commits(config);
    if (saved->contains(kChoiceKey)) {
      values[kChoiceKey] = parse_json(saved->at(kChoiceKey));
    } else if (must_choose_by_words(config)) {
      values[kChoiceKey] = "by_words";
    }
    if (values.value(kChoiceKey, "") == "by_words")
      log_info("the run keeps the files that it began with, which `datasets` would not choose");
    return dump_json(values);
  });
  return [kept = parse_json(answers[0]).get<std::map<std::string, std::string>>()](Config& keys) {
    for (const auto& [key, value] : kept) keys.derive(key, value);
    pin_listed_commits(keys);
  };
}

void pin_hub_data(Config& config, const std::vector<Split>& splits, Processes& processes) {
  pin_listed_commits(config);
  const Strings answers = processes.gather_results(Channel::kMain, [&] {
    if (processes.rank() != 0 || !may_read_the_hub(config)) return std::string();
    for (const Split split : splits) find_data(data_files(config, split));
    Strings items;
    for (const auto& [url, commit] : pinned_hub_commits()) items.push_back(url + '=' + commit);
    return join(items, ",");
  });
  if (answers[0].empty()) return;
  config.derive(kCommitsKey, answers[0]);
  pin_listed_commits(config);
}

}  // namespace weft
