// A data set that TensorFlow Datasets has prepared: name/config/version/name-split.format-shard.
#include <algorithm>
#include <set>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/data/catalog/sources.h"
#include "weft/io/json.h"

namespace weft {
namespace {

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

std::string find_folder(const TfdsFiles& tfds) {
  const std::string& given = tfds.folder.value;
  const std::string root = expand_home(
      given.empty() ? environment_variable("TFDS_DATA_DIR").value_or("~/tensorflow_datasets")
                    : given);
  const Strings name = split(tfds.name.value + ':', ':');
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
  const std::string contents =
      found.empty() ? "is missing or empty" : "holds " + excerpt(join(found, ", "));
  if (given.empty()) {
    fail(
        "{}: {} {}; set dataset_path or TFDS_DATA_DIR to the folder in which TensorFlow Datasets "
        "prepared it",
        tfds.name.cited, folder, contents);
  }
  fail("{} has no {}: {} {}", tfds.folder.cited, tfds.name.cited, folder, contents);
}

// Of one split. A missing shard would quietly shrink the data.
std::vector<DataFile> shards_of(const std::string& folder, const std::vector<FileEntry>& entries,
                                const Json& info, const std::string& split_name) {
  std::map<Format, std::vector<DataFile>> by_format;
  std::set<std::string> splits;
  for (const FileEntry& entry : entries) {
    const std::optional<Format> format = format_by_name(entry.path);
    const std::string stem = entry.path.substr(0, entry.path.rfind('.'));
    if (!format || stem.find('-') == std::string::npos) continue;
    const std::string own = *splits.insert(stem.substr(stem.find('-') + 1)).first;
    if (own == split_name || split_name == "all")
      by_format[*format].push_back({join_path(folder, entry.path), entry.size, *format});
  }
  if (by_format.empty()) {
    fail("{} has no split '{}', only: {}", folder, excerpt(split_name),
         join({splits.begin(), splits.end()}, ", "));
  }
  const auto stated = format_by_name("a." + info.value("fileFormat", "tfrecord"));
  const std::vector<DataFile>& files =
      stated && by_format.contains(*stated) ? by_format[*stated] : by_format.begin()->second;
  const std::string& last = files.back().path;
  const std::optional<int64_t> count = parse_integer(last.substr(last.rfind('-') + 1));
  if (split_name != "all" && count && *count != std::ssize(files)) {
    fail(
        "{} has {} of the {} shards of the split '{}'; copy the rest, or name these in "
        "grain_train_files",
        folder, files.size(), *count, split_name);
  }
  return files;
}

std::vector<int64_t> shard_lengths(const Json& info, const std::string& split_name) {
  std::vector<int64_t> lengths;
  for (const Json& facts : info.value("splits", Json::array())) {
    if (facts.value("name", "") != split_name) continue;
    for (const Json& length : facts.value("shardLengths", Json::array())) {
      const std::string digits = length.is_string() ? length.get<std::string>() : dump_json(length);
      lengths.push_back(
          std::clamp<int64_t>(parse_integer(digits).value_or(0), 0, int64_t{1} << 40));
    }
  }
  return lengths;
}

}  // namespace

FileSet find_tfds(const TfdsFiles& tfds, const DataQuery& query) {
  const std::string folder = find_folder(tfds);
  const std::string info_path = join_path(folder, "dataset_info.json");
  try {
    const std::vector<FileEntry> entries = files_under(folder);
    const Json info = is_file(info_path) ? read_json(info_path) : Json::object();
    return {query.spec.select([&](const std::string& name) {
      return SplitFiles{shards_of(folder, entries, info, name), shard_lengths(info, name)};
    })};
  } catch (const Error& error) {
    fail("{}: {}", query.location.spec.cited, error.what());
  } catch (const Json::exception& error) {
    fail("{} is not as TensorFlow Datasets writes it: {}", info_path, error.what());
  }
}

}  // namespace weft
