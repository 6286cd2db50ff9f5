#include "weft/data/catalog/datasets/card.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/catalog/sources.h"
#include "weft/io/file.h"
#include "weft/io/yaml.h"

namespace weft {
namespace {

constexpr const char* kReadme = "README.md";
constexpr const char* kOwnYaml = ".huggingface.yaml";

std::string front_matter(std::string readme) {
  std::erase(readme, '\r');
  const size_t start = std::min(readme.find_first_not_of(" \t\n"), readme.size());
  if (readme.compare(start, 4, "---\n") != 0) return "";
  for (size_t end = start + 3; (end = readme.find("\n---", end)) != std::string::npos; ++end) {
    const size_t next = readme.find_first_not_of(" \t", end + 4);
    if (next == std::string::npos || readme[next] == '\n')
      return readme.substr(start + 4, end - start - 3);
  }
  return "";
}

Json parsed_value_of(const std::string& key, const std::string& yaml, const char* file) {
  if (std::ssize(yaml) > 4 * kMaxConfigBytes)
    fail(
        "the {} in its {} take more than 4 MiB; leave hf_path out, and give hf_train_files whole "
        "paths",
        key, file);
  for (YamlEntry& entry : parse_yaml_mapping(yaml, file)) {
    if (entry.key == key) return std::move(entry.value);
  }
  return nullptr;
}

// The rest of a card may be huge or sloppy, so the key's own lines are tried first.
Json card_value(const std::string& key, const std::string& yaml, const char* file) {
  const size_t start = ('\n' + yaml).find('\n' + key + ':');
  if (start == std::string::npos) {
    const bool is_quoted = yaml.find(key + "\":") != std::string::npos ||
                           yaml.find(key + "':") != std::string::npos ||
                           yaml.find(' ' + key + ':') != std::string::npos;
    return is_quoted ? parsed_value_of(key, yaml, file) : Json();
  }
  size_t end = yaml.find('\n', start);
  while (end < yaml.size() - 1 &&
         std::string_view(" -#\n").find(yaml[end + 1]) != std::string::npos)
    end = yaml.find('\n', end + 1);
  try {
    return parsed_value_of(key, yaml.substr(start, end - start), file);
  } catch (const Error&) {
    return parsed_value_of(key, yaml, file);  // It may use an anchor from another key.
  }
}

[[noreturn]] void refuse_card(const std::string& problem) {
  fail(
      "the configs in its card are not valid: {}. Mend them, or leave hf_path out and set "
      "hf_train_files",
      problem);
}

std::string card_text(const Json& value, const std::string& what) {
  if (!value.is_string()) refuse_card(what + " is not text");
  return value;
}

std::string card_path(const Json& value) {
  std::string path = card_text(value, "a path");
  if (!stays_inside(expand_home(path))) {
    fail(
        "its card names {}, which lies outside it; to read that, leave hf_path out and set "
        "hf_train_files",
        excerpt(path));
  }
  return path;
}

Strings card_patterns(const Json& value) {
  Strings patterns;
  for (const Json& item : value.is_array() ? value : Json::array({value}))
    patterns.push_back(card_text(item, "a path"));
  return patterns;
}

// data_files is patterns, which are all for training, or a list of splits with theirs.
std::map<std::string, Strings> patterns_by_split(const Json& data_files) {
  if (!data_files.is_array() || data_files.empty() || !data_files[0].is_object())
    return {{"train", card_patterns(data_files)}};
  std::map<std::string, Strings> splits;
  for (const Json& entry : data_files) {
    if (entry.size() != 2 || !entry.contains("split") || !entry.contains("path"))
      refuse_card("each item of data_files needs a split and a path, and nothing else");
    const std::string name = card_text(entry["split"], "a split's name");
    if (!splits.emplace(name, card_patterns(entry["path"])).second)
      refuse_card(fmt::format("the split {} is there twice", excerpt(name)));
  }
  return splits;
}

CardConfig card_config(const Json& entry) {
  if (!entry.is_object()) refuse_card("each needs a config_name");
  CardConfig config;
  for (const auto& [field, value] : entry.items()) {
    if (value.is_null() && field != "header") continue;
    if (field == "config_name") {
      config.name = card_text(value, field);
    } else if (field == "default") {
      config.is_default =
          !contains({"false", "no", "off", "0", ""}, to_lower(card_text(value, field)));
    } else if (field == "data_dir") {
      config.data_dir = card_path(value);
    } else if (field == "data_files") {
      config.data_files = patterns_by_split(value);
    } else {
      config.fields[field] = value;
    }
  }
  config.is_default |= config.name == "default";
  return config;
}

// Whether Weft reads the files as this field says anyway.
bool changes_nothing(const std::string& field, const std::string& value) {
  static const Strings kIdle = {"batch_size", "block_size",  "chunksize",       "description",
                                "engine",     "features",    "keep_default_na", "memory_map",
                                "na_filter",  "use_threads", "verbose",         "version"};
  static const std::map<std::string, Strings> kUsual = {
      {"doublequote", {"true"}},
      {"encoding", {"utf-8", "utf8", "utf-8-sig"}},
      {"encoding_errors", {"strict"}},
      {"header", {"infer", "0"}},
      {"keep_linebreaks", {"false"}},
      {"on_bad_files", {"error"}},
      {"on_bad_lines", {"error"}},
      {"quotechar", {"\""}},
      {"quoting", {"0"}},
      {"sample_by", {"line"}},
      {"skip_blank_lines", {"true"}},
      {"skipfooter", {"0"}},
      {"skipinitialspace", {"false"}},
      {"skiprows", {"0"}}};
  return contains(kIdle, field) ||
         (kUsual.contains(field) && contains(kUsual.at(field), to_lower(value)));
}

}  // namespace

std::optional<Strings> CardConfig::patterns_of(const std::string& split_name) const {
  if (!data_files) return std::nullopt;
  Strings patterns = split_named(split_name, *data_files);
  for (const std::string& pattern : patterns) card_path(pattern);
  return patterns;
}

void CardConfig::apply_fields(std::vector<DataFile>& files) const {
  for (const auto& [field, value] : fields.items()) {
    std::string text = value.is_string() ? value.get<std::string>() : dump_json(value);
    if (text == "\\t") text = "\t";
    if ((field == "sep" || field == "delimiter") && text.size() == 1) {
      if (field == "sep" && fields.contains("delimiter")) continue;
      for (DataFile& file : files) file.separator = text[0];
    } else if (field == "field" && value.is_string()) {
      for (DataFile& file : files) file.rows_field = text;
    } else if (!changes_nothing(field, text)) {
      fail(
          "its card gives the configuration {} the field `{}: {}`, which Weft cannot follow. Save "
          "the data as Parquet with `datasets`, or for a data set of the Hub add "
          "@refs/convert/parquet. To read the files without the field, leave hf_path out and set "
          "hf_train_files",
          excerpt(name), excerpt(field), excerpt(text));
    }
  }
}

DatasetCard DatasetCard::read(const std::string& folder) {
  const auto text_of = [&](const char* name) {
    const std::string path = join_path(folder, name);
    return is_file(path) ? read_text_file(path, 64 << 20) : "";
  };
  return {text_of(kReadme), text_of(kOwnYaml)};
}

DatasetCard::DatasetCard(const std::string& readme, const std::string& own_yaml) {
  const std::string yaml = front_matter(readme);
  const auto value_of = [&](const std::string& key) {
    const Json own = card_value(key, replace_all(own_yaml, "\r", ""), kOwnYaml);
    return own.is_null() ? card_value(key, yaml, kReadme) : own;
  };
  const Json configs = value_of("configs");
  if (!configs.is_null() && !configs.is_array()) refuse_card("they are not a list");
  for (const Json& entry : configs) configs_.push_back(card_config(entry));
  if (configs_.size() == 1) configs_[0].is_default = true;
  if (configs_.empty() || std::ranges::any_of(configs_, &CardConfig::is_default)) return;

  // Failing that, the only one that the card describes is the default.
  Json described = value_of("dataset_info");
  if (described.is_array() && described.size() == 1) described = Json(described[0]);
  for (CardConfig& config : configs_)
    config.is_default =
        described.contains("config_name") && described["config_name"] == config.name;
}

std::optional<CardConfig> DatasetCard::find(const std::string& name) const {
  if (configs_.empty() && (name.empty() || name == "default")) return CardConfig();
  std::optional<CardConfig> found;
  for (const CardConfig& config : configs_) {
    if (name.empty() ? !config.is_default : config.name != name) continue;
    if (found && found->name != config.name) refuse_name();  // It has two defaults.
    found = config;
  }
  return found;
}

void DatasetCard::refuse_name() const {
  Strings names;
  for (const CardConfig& config : configs_) names.push_back(excerpt(config.name));
  fail("hf_name must be one of its configurations: {}",
       names.empty() ? "default. To read one of its folders, set hf_data_dir" : join(names, ", "));
}

}  // namespace weft
