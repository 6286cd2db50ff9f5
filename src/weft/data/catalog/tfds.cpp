// A data set that TensorFlow Datasets has prepared: name/config/version/name-split.format-shard.
#include <algorithm>
#include <cmath>
#include <set>

#include "weft/base/error.h"
#include "weft/data/catalog/catalog.h"
#include "weft/io/json.h"

namespace weft {
namespace {

constexpr const char* kInfoFile = "dataset_info.json";

// Empty unless it is three numbers.
std::vector<int64_t> version_numbers(const std::string& name) {
  std::vector<int64_t> numbers;
  for (const std::string& part : split(name, '.'))
    numbers.push_back(parse_integer(part).value_or(-1));
  return numbers.size() == 3 && std::ranges::count(numbers, -1) == 0 ? numbers
                                                                     : std::vector<int64_t>();
}

std::string default_config_in(const std::string& path) {
  const Json facts = read_json(path);
  const Json name = facts.is_object() ? facts.value("default_config_name", Json("")) : Json();
  if (!name.is_string() || !stays_inside(name.get<std::string>()))
    fail("{}: its default_config_name is not a folder of the data set; name one, as in c4/en",
         path);
  return name.get<std::string>();
}

std::string find_folder(const Config& config, const std::string& name_key) {
  const std::string root = expand_home(config.text("dataset_path"));
  if (root.empty())
    fail("dataset_path is not set; give the folder that holds {}", config.text(name_key));
  const Strings name = split(config.text(name_key) + ':', ':');
  std::string folder = join_path(root, name[0]);
  if (const std::string defaults = join_path(folder, ".config/metadata.json"); is_file(defaults))
    folder = join_path(folder, default_config_in(defaults));
  const std::string wanted = name[1].substr(0, name[1].find('*'));
  const Strings found = list_directory(folder);
  std::string best;
  for (const std::string& version : found) {
    const bool fits =
        wanted == name[1] && !wanted.empty() ? version == wanted : version.starts_with(wanted);
    if (fits && version_numbers(version) > version_numbers(best)) best = version;
  }
  if (!best.empty()) return join_path(folder, best);
  fail("{} has no {}: {} {}", config.cite("dataset_path"), config.cite(name_key), folder,
       found.empty() ? "is missing or empty" : "holds " + excerpt(join(found, ", ")));
}

class PreparedSet {
 public:
  explicit PreparedSet(const std::string& folder) : folder_(folder), entries_(files_under(folder)) {
    if (const std::string path = join_path(folder, kInfoFile); is_file(path))
      info_ = read_json(path);
  }

  // Of one split. A missing shard would quietly shrink the data.
  std::vector<DataFile> shards(const std::string& split_name) const {
    std::map<Format, std::vector<DataFile>> by_format;
    std::set<std::string> splits;
    for (const FileEntry& entry : entries_) {
      const std::optional<Format> format = format_by_name(entry.path);
      const std::string stem = entry.path.substr(0, entry.path.rfind('.'));
      if (!format || stem.find('-') == std::string::npos) continue;
      const std::string own = *splits.insert(stem.substr(stem.find('-') + 1)).first;
      if (own == split_name || split_name == "all")
        by_format[*format].push_back({join_path(folder_, entry.path), entry.size, *format});
    }
    if (by_format.empty()) {
      fail("{} has no split '{}', only: {}", folder_, excerpt(split_name),
           join({splits.begin(), splits.end()}, ", "));
    }
    const auto stated = format_by_name("a." + info_.value("fileFormat", "tfrecord"));
    const std::vector<DataFile>& files =
        stated && by_format.contains(*stated) ? by_format[*stated] : by_format.begin()->second;
    const std::string& last = files.back().path;
    const std::optional<int64_t> count = parse_integer(last.substr(last.rfind('-') + 1));
    if (split_name != "all" && count && *count != std::ssize(files)) {
      fail(
          "{} has {} of the {} shards of the split '{}'; copy the rest, or name these in "
          "grain_train_files",
          folder_, files.size(), *count, split_name);
    }
    return files;
  }

  // `slice` is such as ":10%" or "100:-5".
  std::vector<DataFile> sliced(const std::string& split_name, const std::string& slice) const {
    std::vector<DataFile> files = shards(split_name);
    const std::vector<int64_t> lengths = shard_lengths(split_name);
    const Strings ends = split(slice, ':');
    if (lengths.size() != files.size())
      fail("{} does not give the shards' lengths, which a slice needs",
           join_path(folder_, kInfoFile));
    if (ends.size() != 2) fail("'[{}]' is not a slice such as [:10%] or [100:200]", excerpt(slice));
    int64_t total = 0;
    for (const int64_t length : lengths) total += length;
    int64_t first = bound(ends[0], total, 0);
    int64_t end = bound(ends[1], total, total);
    for (size_t i = 0; i < files.size(); first -= lengths[i], end -= lengths[i], ++i) {
      if (first <= 0 && end >= lengths[i]) continue;
      files[i].first = std::clamp<int64_t>(first, 0, lengths[i]);
      files[i].end = std::clamp<int64_t>(end, 0, lengths[i]);
    }
    std::erase_if(files, [](const DataFile& file) { return file.first >= file.end; });
    return files;
  }

 private:
  std::vector<int64_t> shard_lengths(const std::string& split_name) const {
    std::vector<int64_t> lengths;
    for (const Json& facts : info_.value("splits", Json::array())) {
      if (facts.value("name", "") != split_name) continue;
      for (const Json& length : facts.value("shardLengths", Json::array())) {
        const std::string digits =
            length.is_string() ? length.get<std::string>() : dump_json(length);
        lengths.push_back(
            std::clamp<int64_t>(parse_integer(digits).value_or(0), 0, int64_t{1} << 40));
      }
    }
    return lengths;
  }

  static int64_t bound(std::string_view text, int64_t total, int64_t otherwise) {
    text = trim(text);
    if (text.empty()) return otherwise;
    const bool is_percent = text.ends_with('%');
    const std::optional<int64_t> number =
        parse_integer(text.substr(0, text.size() - (is_percent ? 1 : 0)));
    if (!number || (is_percent && (*number > 100 || *number < -100)))
      fail("'{}' is not a number of records, nor a whole percentage", excerpt(text));
    const int64_t records =
        is_percent ? std::llrint(static_cast<double>(*number) * static_cast<double>(total) / 100)
                   : *number;
    return std::clamp<int64_t>(records < 0 ? total + records : records, 0, total);
  }

  std::string folder_;
  std::vector<FileEntry> entries_;
  Json info_ = Json::object();
};

}  // namespace

FileSet find_tfds(const Config& config, Split which) {
  const bool is_training = which == Split::kTrain;
  const std::string split_key = key_for(which, "{}_split");
  const std::string folder =
      find_folder(config, is_training ? "dataset_name" : "eval_dataset_name");
  FileSet set;
  try {
    const PreparedSet prepared(folder);
    for (const std::string& term : split(config.text(split_key), '+')) {
      const std::string text(trim(term));
      const size_t open = text.find('[');
      const std::vector<DataFile> files =
          open == std::string::npos || !text.ends_with(']')
              ? prepared.shards(text)
              : prepared.sliced(text.substr(0, open),
                                text.substr(open + 1, text.size() - open - 2));
      set.files.insert(set.files.end(), files.begin(), files.end());
    }
    if (set.files.empty()) fail("it selects no record");
  } catch (const Error& error) {
    fail("{}: {}", config.cite(split_key), error.what());
  } catch (const Json::exception& error) {
    fail("{} is not as TensorFlow Datasets writes it: {}", join_path(folder, kInfoFile),
         error.what());
  }
  return set;
}

}  // namespace weft
