#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/catalog/datasets/card.h"
#include "weft/data/catalog/datasets/folder.h"
#include "weft/data/catalog/sources.h"

namespace weft {
namespace {

bool has_word(std::string path, const Strings& words) {
  std::ranges::replace_if(
      path, [](char c) { return std::string_view("-._ 0123456789").find(c) != std::string::npos; },
      '/');
  return std::ranges::any_of(split(path, '/'),
                             [&](const std::string& word) { return contains(words, word); });
}

FileEntries of_commonest_format(const std::string& root) {
  static const Strings kNotData = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json",
                                   "config.json", "state.json"};
  std::map<Format, FileEntries> by_format;
  for (const FileEntry& entry : files_under(root)) {
    const std::optional<Format> format = format_by_name(entry.path);
    const std::string rooted = '/' + entry.path;
    if (format && *format < Format::kMegatron && !contains(kNotData, base_name(entry.path)) &&
        rooted.find("/.") == std::string::npos && rooted.find("/__") == std::string::npos)
      by_format[*format].push_back(entry);
  }
  if (by_format.empty()) fail("{} has no Parquet, Arrow, JSON lines or text file", root);
  const auto rank = [](const auto& item) { return std::pair(item.second.size(), item.first); };
  return std::ranges::max_element(by_format, {}, rank)->second;
}

// If no path has a split's word, all are for training.
FileEntries by_words_in_paths(const std::string& root, const std::string& split_name) {
  static const std::map<std::string, Strings> kWords = {
      {"train", {"train", "training"}},
      {"validation", {"validation", "valid", "dev", "val"}},
      {"test", {"test", "testing", "eval", "evaluation"}}};
  std::map<std::string, FileEntries> splits;
  FileEntries all;
  for (const FileEntry& entry : of_commonest_format(root)) {
    all.push_back({join_path(root, entry.path), entry.size});
    // Such as data/train_sft-00000-of-00003.parquet.
    if (const size_t of = entry.path.find("-of-");
        entry.path.starts_with("data/") && of != std::string::npos) {
      splits[entry.path.substr(5, entry.path.rfind('-', of - 1) - 5)].push_back(all.back());
      continue;
    }
    for (const auto& [name, words] : kWords) {
      if (has_word(entry.path, words)) splits[name].push_back(all.back());
    }
  }
  if (splits.empty()) splits["train"] = all;
  return split_named(split_name, splits);
}

}  // namespace

FileEntries files_by_words(const std::string& folder, const std::string& data_dir,
                           const std::string& config_name, const std::string& split_name) {
  if (!data_dir.empty())
    return by_words_in_paths(is_remote(data_dir) ? data_dir : join_path(folder, data_dir),
                             split_name);
  const DatasetCard card = DatasetCard::read(folder);
  const auto found = std::ranges::find_if(card.configs(), [&](const CardConfig& own) {
    return config_name.empty() ? own.is_default : own.name == config_name;
  });
  if (found == card.configs().end() && !card.find(config_name)) card.refuse_name();
  const CardConfig config = found == card.configs().end() ? CardConfig() : *found;
  const std::string root = join_path(folder, config.data_dir);
  const std::optional<Strings> patterns = config.patterns_of(split_name);
  if (!patterns) return by_words_in_paths(root, split_name);
  FileEntries all;
  for (const std::string& pattern : *patterns) {
    for (const FileEntry& entry : glob_entries(join_path(root, pattern))) {
      // Braces and wildcards can spell ".." too.
      if (!stays_inside("./" + entry.path.substr(std::min(root.size(), entry.path.size()))))
        fail("its card names {}, which lies outside it", excerpt(entry.path));
      all.push_back(entry);
    }
  }
  return all;
}

}  // namespace weft
