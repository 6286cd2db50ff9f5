#include "weft/config/layers.h"

#include <algorithm>

#include "weft/config/builtin.h"
#include "weft/config/sources.h"
#include "weft/config/values.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

bool is_rule_list(const Json& rules) {
  return rules.is_array() && std::all_of(rules.begin(), rules.end(), [](const Json& rule) {
           return rule.is_array() && rule.size() == 2 && rule[0].is_string();
         });
}

// The preset's rules replace those for the same logical axes and go last. A rule for an axis that
// had none is dropped.
Json merged_rules(const Json& current, const Json& preset) {
  if (!is_rule_list(current) || !is_rule_list(preset)) return preset;
  const auto has_axis = [](const Json& rules, const Json& wanted) {
    return std::any_of(rules.begin(), rules.end(),
                       [&](const Json& rule) { return rule[0] == wanted[0]; });
  };
  Json merged = Json::array();
  for (const Json& rule : current) {
    if (!has_axis(preset, rule)) merged.push_back(rule);
  }
  for (const Json& rule : preset) {
    if (has_axis(current, rule)) merged.push_back(rule);
  }
  return merged;
}

class LayerReader {
 public:
  LayerReader(ConfigFiles& files, Problems& problems) : files_(files), problems_(problems) {}

  Layers read(const ConfigSources& sources) {
    std::span<const std::string> assignments = sources.arguments;
    if (!assignments.empty() &&
        (assignments[0].find('=') == std::string::npos || is_file(assignments[0]))) {
      const std::string path = expand_home(assignments[0]);
      settings_ = read_config_file(files_, path, Layer::kFile, problems_);
      directory_ = parent_of(path);
      has_file_ = true;
      assignments = assignments.subspan(1);
    }
    for (const auto& [name, value] : sources.inherited) {
      if (!is_open(name, settings_)) continue;
      settings_[name] = {parse_json(value), {Layer::kCheckpoint, sources.inherited_from}};
    }
    override_with(read_environment(sources.environment, problems_));
    override_with(read_arguments(assignments, problems_));
    apply_preset(read_preset(sources.resumed));
    add_job_defaults(sources, settings_);
    if (const Json rules = peek(kRules, settings_); !is_rule_list(rules)) {
      problems_.add("{}: {} must be a list of [logical axis, mesh axes] pairs",
                    settings_.at(kRules).origin.where, kRules);
      settings_.erase(kRules);
    }
    return {std::move(settings_), directory_, warnings_};
  }

 private:
  static constexpr const char* kRules = "logical_axis_rules";

  void override_with(const Settings& overrides) {
    for (const auto& [name, setting] : overrides) {
      const auto old = settings_.find(name);
      if (old != settings_.end() && old->second.origin.layer == Layer::kEnvironment) {
        problems_.add("{}: {} sets it too; remove one", setting.origin.where,
                      old->second.origin.where);
      }
      settings_[name] = setting;
    }
  }

  Settings read_preset(const std::map<std::string, std::string>& resumed) {
    std::string name = format_value(peek("model_name", settings_));
    const std::string beside = join_path(directory_, "models/" + name + ".yml");
    const bool is_own = has_file_ && name != "default" && files_.has(beside);
    if (!is_own) {
      constexpr std::string_view kTuned = "-instruct";
      name = to_lower(name);
      if (name.ends_with(kTuned)) name.resize(name.size() - kTuned.size());
      if (name.empty()) return {};
      if (!contains(builtin_presets(), name)) return refuse_preset(name);
    }
    // MaxText's model code picks these by the model's name, so its presets leave them out.
    for (const TableRow& implied : builtin_table("implied.tsv")) {
      const std::string& key = implied.at("key");
      if (!name.starts_with(implied.at("prefix")) || !is_open(key, settings_)) continue;
      settings_[key] = {parse_json(resumed.contains(key) ? resumed.at(key) : implied.at("value")),
                        {Layer::kPreset, "the preset " + name}};
    }
    return is_own ? read_config_file(files_, beside, Layer::kPreset, problems_)
                  : read_builtin_preset(name, problems_);
  }

  Settings refuse_preset(const std::string& name) {
    const std::optional<std::string> match = closest_match(name, builtin_presets());
    problems_.add(
        "{}: there is no model '{}'; {}", settings_.at("model_name").origin.where, excerpt(name),
        match ? "did you mean " + *match + "?" : "choose one of " + join(builtin_presets(), ", "));
    return {};
  }

  // Whether one file both names the model and describes it.
  bool is_beside_model_name(const std::string& name) const {
    const auto file_of = [&](const std::string& key) {
      const std::string& where = settings_.at(key).origin.where;
      return where.substr(0, where.rfind(':'));
    };
    return find_key(name)->role == KeyRole::kModel && file_of(name) == file_of("model_name");
  }

  void apply_preset(const Settings& preset) {
    const bool may_override = peek("override_model_config", settings_) == true;
    for (auto [name, setting] : preset) {
      if (name == "model_name") continue;
      const auto old = settings_.find(name);
      const bool is_given = !is_open(name, settings_) && old->second.origin.layer >= Layer::kFile;
      const Layer old_layer = is_given ? old->second.origin.layer : Layer::kDefault;
      const bool differs = is_given && peek(name, settings_) != peek(name, preset);
      // An argument may override the preset, and so may a file that itself asks to.
      const bool overrides = is_given && may_override &&
                             (old_layer > Layer::kPreset ||
                              settings_.at("override_model_config").origin.layer == Layer::kFile);
      // A preset's images are read only if the user asks for them too.
      if (overrides || (is_given && !differs && name == "use_multimodal")) continue;
      const bool is_files = old_layer == Layer::kFile;
      if (differs && (old_layer > Layer::kPreset || (is_files && is_beside_model_name(name)))) {
        problems_.add("{}: {} sets {} too; remove it, or add override_model_config{}",
                      old->second.origin.where, setting.origin.where, name,
                      is_files ? ": true to the file" : "=true");
      }
      if (name == kRules) {
        const bool replaces = peek("override_logical_axis_rules", preset) == true ||
                              peek("override_logical_axis_rules", settings_) == true;
        if (!replaces) setting.written = merged_rules(peek(name, settings_), setting.written);
      } else if (is_files && differs) {
        warnings_.push_back(
            fmt::format("{}: {} overrides {}; to keep your value, pass it as an argument with "
                        "override_model_config=true",
                        old->second.origin.where, setting.origin.where, name));
      }
      settings_[name] = std::move(setting);
    }
  }

  ConfigFiles& files_;
  Problems& problems_;
  Settings settings_;
  std::string directory_;
  bool has_file_ = false;
  Strings warnings_;
};

}  // namespace

Layers read_layers(const ConfigSources& sources, Problems& problems) {
  return LayerReader(*sources.files, problems).read(sources);
}

}  // namespace weft
