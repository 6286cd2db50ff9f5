#include <fnmatch.h>

#include "weft/base/error.h"
#include "weft/data/catalog/datasets/folder.h"

namespace weft {
namespace {

using PatternsBySplit = std::map<std::string, Strings>;

constexpr const char* kShardEnding = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";

PatternsBySplit shard_patterns(DatasetFolder& folder) {
  const std::string start = "data/";
  PatternsBySplit patterns;
  for (const FileEntry& entry : folder.matching({start + '*' + kShardEnding})) {
    size_t end = entry.path.rfind('-');
    while (fnmatch(kShardEnding, entry.path.c_str() + end, 0) != 0)
      end = entry.path.rfind('-', end - 1);
    patterns[entry.path.substr(start.size(), end - start.size())] = {entry.path.substr(0, end) +
                                                                     kShardEnding};
  }
  return patterns;
}

// In a shape, W stands for a split's word, and S for a character that parts words.
PatternsBySplit word_patterns(const Strings& shapes) {
  static const PatternsBySplit kWords = {{"train", {"train", "training"}},
                                         {"validation", {"validation", "valid", "dev", "val"}},
                                         {"test", {"test", "testing", "eval", "evaluation"}}};
  PatternsBySplit patterns;
  for (const auto& [split_name, words] : kWords) {
    for (const std::string& word : words) {
      for (const std::string& shape : shapes)
        patterns[split_name].push_back(
            replace_all(replace_all(shape, "S", "[-._ 0-9]"), "W", word));
    }
  }
  return patterns;
}

}  // namespace

FilesBySplit splits_by_name(DatasetFolder& folder, bool (*is_data)(const FileEntries&)) {
  // The second and third are evaluation logs and Harbor's tasks, which are then refused.
  for (const PatternsBySplit& rule :
       {shard_patterns(folder), PatternsBySplit{{"logs", {"**/*.eval"}}},
        PatternsBySplit{{"test", {"**/task.toml", "**/instruction.md"}}},
        word_patterns({"**/W/**", "**/WS*/**", "**/*SW/**", "**/*SWS*/**"}),
        word_patterns({"**/WS*", "**/*SWS*"}), PatternsBySplit{{"train", {"**"}}}}) {
    FilesBySplit splits;
    for (const auto& [name, patterns] : rule) {
      if (FileEntries found = folder.matching(patterns); is_data(found))
        splits[name] = std::move(found);
    }
    if (!splits.empty()) return splits;
  }
  fail("{} has no Parquet, Arrow, JSON, CSV or text file; name the data with hf_train_files",
       folder.root());
}

}  // namespace weft
