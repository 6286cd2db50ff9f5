// The files that `datasets.load_dataset` would choose from a folder or a Hub repository.
#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/catalog/datasets/card.h"
#include "weft/data/catalog/datasets/extensions.h"
#include "weft/data/catalog/datasets/folder.h"
#include "weft/data/catalog/sources.h"

namespace weft {
namespace {

std::optional<Format> builder_format(const std::string& path) {
  static const std::map<std::string, Format> kBuilders = {{"parquet", Format::kParquet},
                                                          {"arrow", Format::kArrow},
                                                          {"json", Format::kJsonLines},
                                                          {"csv", Format::kCsv},
                                                          {"text", Format::kText}};
  return kBuilders.contains(path) ? std::optional(kBuilders.at(path)) : std::nullopt;
}

bool is_lone_file(const std::string& path) {
  return !builder_format(path) && !path.starts_with("hf://") && is_file(path);
}

// Chooses files as load_dataset does for these arguments.
class DatasetArguments {
 public:
  explicit DatasetArguments(const HuggingFaceFiles& given)
      : format_(builder_format(given.path.value)),
        top_(huggingface_folder(given.path.value)),
        data_dir_(given.data_dir),
        name_(given.name),
        is_by_words_(given.is_by_words) {
    if (!top_.empty() && !is_remote(top_) && !path_exists(top_)) fail("there is no such folder");
  }

  std::string root() const { return is_remote(data_dir_) ? data_dir_ : join_path(top_, data_dir_); }

  std::vector<DataFile> files_matching(const std::string& glob) const {
    const std::string pattern = is_remote(glob) ? glob : join_path(root(), expand_home(glob));
    FileEntries entries = glob_entries(pattern);
    if (entries.empty()) fail("no file matches {}", pattern);
    if (is_by_words_) return file_set(entries, format_).files;
    // Braces are Weft's own, and spell names out.
    if (pattern.find('{') == std::string::npos) {
      std::erase_if(entries,
                    [&](const FileEntry& entry) { return is_passed_over(entry.path, pattern); });
    }
    if (entries.empty()) fail("{} matches only metadata and hidden files; name them", pattern);
    std::vector<DataFile> files;
    const bool is_in_data_set = !top_.empty() && pattern.starts_with(join_path(top_, ""));
    if (is_in_data_set && !data_dir_.empty()) files = CommonestFormat::of(entries).files;
    if (files.empty()) files = file_set(entries, format_).files;
    if (is_in_data_set) config_for_own_files(DatasetCard::read(top_)).apply_fields(files);
    return files;
  }

  std::vector<DataFile> files_of_split(const std::string& name) const {
    if (is_by_words_) return file_set(files_by_words(top_, data_dir_, name_, name), format_).files;
    const DatasetCard card =
        top_.empty() || is_remote(data_dir_) ? DatasetCard() : DatasetCard::read(top_);
    const std::optional<CardConfig> config =
        data_dir_.empty() ? card.find(name_) : config_for_own_files(card);
    if (!config) card.refuse_name();
    DatasetFolder folder(data_dir_.empty() ? join_path(top_, config->data_dir) : root());
    const std::optional<Strings> patterns =
        data_dir_.empty() ? config->patterns_of(name) : std::nullopt;
    std::vector<DataFile> files;
    if (format_) {
      const auto is_any = [](const FileEntries& entries) { return !entries.empty(); };
      files = file_set(split_named(name, splits_by_name(folder, is_any)), format_).files;
    } else {
      const CommonestFormat chosen =
          patterns ? CommonestFormat::of(folder.matching(*patterns)) : by_names(folder, name);
      if (chosen.files.empty())
        fail("no data file matches {}, which its card gives for the split {}",
             excerpt(join(*patterns, ", ")), excerpt(name));
      // For a card's configuration, `datasets` would read these as the commonest format.
      if (!chosen.others.empty() && data_dir_.empty() && !card.configs().empty())
        fail(
            "its card puts {} and {}, of two formats, in one split; name the files with "
            "hf_train_files",
            chosen.files[0].path, chosen.others[0]);
      files = chosen.files;
    }
    for (DataFile& file : files) file.path = join_path(folder.root(), file.path);
    config->apply_fields(files);
    return files;
  }

 private:
  // Where keys choose the files, a card only says how to read them.
  CardConfig config_for_own_files(const DatasetCard& card) const {
    const std::optional<CardConfig> config = card.find(name_);
    if (!config && !name_.empty() && !card.configs().empty()) card.refuse_name();
    return config.value_or(CardConfig());
  }

  CommonestFormat by_names(DatasetFolder& folder, const std::string& name) const {
    if (data_dir_.empty()) refuse_script(folder);
    const FilesBySplit splits = splits_by_name(folder, [](const FileEntries& entries) {
      return !CommonestFormat::of(entries).files.empty();
    });
    CommonestFormat chosen = CommonestFormat::of(split_named(name, splits));
    for (const auto& [other_name, entries] : splits) {
      const CommonestFormat other = other_name == name ? chosen : CommonestFormat::of(entries);
      if (other.format == chosen.format) continue;
      fail(
          "its splits differ in format: {} has {}, and {} has {}. Name the data with "
          "hf_train_files",
          name, chosen.files[0].path, other_name, other.files[0].path);
    }
    return chosen;
  }

  // Only the script knows what the files beside it are.
  void refuse_script(const DatasetFolder& folder) const {
    const std::string place = top_.starts_with("hf://") ? split(top_, '@')[0] : top_;
    const std::string script = base_name(parent_of(join_path(place, ""))) + ".py";
    if (!is_file(join_path(folder.root(), script))) return;
    fail(
        "it has a loading script, {}, which is not run. Name the data with hf_train_files, or for "
        "a data set of the Hub add @refs/convert/parquet",
        script);
  }

  std::optional<Format> format_;
  std::string top_;
  std::string data_dir_;
  std::string name_;
  bool is_by_words_;
};

std::vector<DataFile> find_files(const HuggingFaceFiles& given, const DataQuery& query) {
  if (contains({"webdataset", "imagefolder", "audiofolder", "videofolder", "pdffolder"},
               given.path.value))
    fail("that format is not supported; convert the files to Parquet or JSON lines");
  if (const std::string path = expand_home(given.path.value);
      is_lone_file(path) && !query.location.is_for_evaluation) {
    if (!given.pattern.empty()) fail("{} is a file too; set one", given.path.cited);
    if (!given.cited_detail.empty())
      fail("it is one file, to which {} does not apply; remove that", given.cited_detail);
    return query.select_from_named(file_set(glob_entries(path), {}).files);
  }
  const DatasetArguments arguments(given);
  if (!given.pattern.empty())
    return query.select_from_named(arguments.files_matching(given.pattern));
  if (arguments.root().empty())
    fail("{} is not set; give a glob of the files", key_for(query.split, "hf_{}_files"));
  return query.spec.select(
      [&](const std::string& name) { return SplitFiles{arguments.files_of_split(name)}; });
}

}  // namespace

std::string huggingface_folder(const std::string& given) {
  std::string path = expand_home(given);
  if (path.empty() || builder_format(path) || is_lone_file(path)) return "";
  // A revision may have slashes of its own.
  const bool can_be_id = !path.starts_with('/') && !path.starts_with('.') &&
                         std::ranges::count(split(path, '@')[0], '/') <= 1;
  if (!can_be_id || is_remote(path) || path_exists(path)) return path;
  const bool has_owner = path.find_first_of("/@") != std::string::npos;
  return "hf://datasets/" + path + (has_owner ? "" : "@main");
}

FileSet find_huggingface(const HuggingFaceFiles& given, const DataQuery& query) {
  return {
      with_context([&] { return find_files(given, query); }, "{}", query.location.cited_source)};
}

}  // namespace weft
