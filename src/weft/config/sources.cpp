#include "weft/config/sources.h"

#include "weft/config/builtin.h"
#include "weft/config/values.h"
#include "weft/io/paths.h"
#include "weft/io/yaml.h"

namespace weft {
namespace {

constexpr std::string_view kBaseConfig = "base_config";

void add_setting(const std::string& spelling, const Json& written, const Origin& origin,
                 Settings& settings, Problems& problems) {
  const std::string name = to_lower(trim(spelling));
  const Key* key = find_key(name);
  if (is_key_group(name) && (written.is_object() || (written.is_null() && key == nullptr))) {
    for (const auto& item : written.items()) {
      add_setting(name + '.' + item.key(), item.value(), origin, settings, problems);
    }
  } else if (name == kBaseConfig) {
    problems.add("{}: only a file can set base_config; give the file as the first argument",
                 origin.where);
  } else if (key == nullptr) {
    problems.add("{}: {}", origin.where, describe_unknown_key(name));
  } else if (key->kind == KeyKind::kDerived) {
    if (!means_nothing(written)) {
      problems.add("{}: {} is derived, so it cannot be set: {}", origin.where, name, key->help);
    }
  } else if (settings.contains(name) && origin.layer != Layer::kArgument) {
    problems.add("{}: {} is already set at {}; remove one", origin.where, name,
                 settings.at(name).origin.where);
  } else {
    settings[name] = {written, origin};
  }
}

// A shell removes one pair of quotes; scripts written for MaxText often carry a second.
std::string unquoted(std::string_view text) {
  const bool is_quoted = text.size() >= 2 && (text[0] == '"' || text[0] == '\'') &&
                         text.find(text[0], 1) == text.size() - 1;
  return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
}

// Beside the file or else, as in MaxText's own tree, under the configs folder that holds it.
std::string locate_parent(const std::string& path, const std::string& name) {
  std::string beside = join_path(parent_of(path), name);
  const std::string whole = canonical_path(path);
  const size_t folder = whole.rfind("/configs/");
  if (path_exists(beside) || folder == std::string::npos) return beside;
  const std::string in_tree = join_path(whole.substr(0, folder) + "/configs", name);
  return path_exists(in_tree) ? in_tree : beside;
}

class FileReader {
 public:
  FileReader(ConfigFiles& files, Layer layer, Problems& problems)
      : files_(files), layer_(layer), problems_(problems) {}

  Settings read(const std::string& path) {
    constexpr size_t kMaxChain = 32;
    const std::string identity = canonical_path(path);
    if (contains(identities_, identity)) {
      fail("base_config forms a cycle: {} -> {}", join(paths_, " -> "), path);
    }
    if (paths_.size() == kMaxChain)
      fail("base_config passes through more than {} files", kMaxChain);
    identities_.push_back(identity);
    paths_.push_back(path);
    return parse(files_.entries(path), path);
  }

  Settings parse(const std::vector<YamlEntry>& entries, const std::string& path) {
    // Nobody writes this many keys by hand.
    constexpr size_t kKeysInACopyOfBase = 200;
    Settings own;
    std::optional<Settings> inherited;
    for (const YamlEntry& entry : entries) {
      const Origin origin = {layer_, entry.line > 0 ? fmt::format("{}:{}", path, entry.line) : path,
                             entries.size() >= kKeysInACopyOfBase};
      if (to_lower(entry.key) != kBaseConfig) {
        add_setting(entry.key, entry.value, origin, own, problems_);
      } else if (inherited) {
        problems_.add("{}: base_config is already set; remove one", origin.where);
      } else {
        inherited = read_parent(path, entry.value, origin);
      }
    }
    if (inherited) own.merge(*inherited);
    return own;
  }

 private:
  Settings read_parent(const std::string& path, const Json& name, const Origin& origin) {
    if (means_nothing(name)) return {};
    try {
      const std::string parent = locate_parent(path, expand_home(format_value(name)));
      if (name == "base.yml" && (base_name(path) == "base.yml" || !files_.has(parent))) return {};
      // MaxText looks for a parent in its own configs folder next.
      const bool is_maxtexts =
          !path_exists(parent) && (name == "post_train/sft.yml" || name == "post_train/dpo.yml");
      return read(is_maxtexts ? "maxtext/configs/" + format_value(name) : parent);
    } catch (const Error& error) {
      problems_.add("{}: {}", origin.where, error.what());
      return {};
    }
  }

  ConfigFiles& files_;
  Layer layer_;
  Problems& problems_;
  Strings paths_;
  Strings identities_;
};

}  // namespace

Settings read_config_file(ConfigFiles& files, const std::string& path, Layer layer,
                          Problems& problems) {
  try {
    return FileReader(files, layer, problems).read(path);
  } catch (const Error& error) {
    problems.add("{}", error.what());
    return {};
  }
}

Settings read_builtin_preset(const std::string& name, Problems& problems) {
  const std::string text(builtin_file("models/" + name + ".yml").value_or(""));
  ConfigFiles files;
  Settings settings =
      FileReader(files, Layer::kPreset, problems).parse(parse_yaml_mapping(text, name), name);
  for (auto& [key, setting] : settings) setting.origin.where = "the preset " + name;
  return settings;
}

Settings read_environment(const Strings& variables, Problems& problems) {
  Settings settings;
  for (const std::string& variable : variables) {
    const size_t equals = variable.find('=');
    if (!variable.starts_with("M_") || equals == std::string::npos) continue;
    const std::string name = variable.substr(0, equals);
    const Origin origin = {Layer::kEnvironment, "the environment variable " + excerpt(name)};
    if (name != to_upper(name)) {
      problems.add("{}: write it in capitals, as {}", origin.where, excerpt(to_upper(name)));
    } else {
      add_setting(name.substr(2), unquoted(variable.substr(equals + 1)), origin, settings,
                  problems);
    }
  }
  return settings;
}

Settings read_arguments(std::span<const std::string> assignments, Problems& problems) {
  Settings settings;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) {
      problems.add("the argument '{}' is not key=value; only the first may be a file",
                   excerpt(assignment));
      continue;
    }
    const std::string name = assignment.substr(0, equals);
    add_setting(name, unquoted(assignment.substr(equals + 1)),
                {Layer::kArgument, "the argument " + excerpt(name)}, settings, problems);
  }
  return settings;
}

}  // namespace weft
