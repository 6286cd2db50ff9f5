#include "weft/bench/recipe.h"

#include <fnmatch.h>
#include <re2/re2.h>

#include <set>

#include "weft/base/error.h"
#include "weft/base/secrets.h"
#include "weft/bench/recipe_values.h"
#include "weft/config/builtin.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/yaml.h"

namespace weft::bench {
namespace {

constexpr size_t kMaxCases = 10'000;
constexpr int64_t kMaxSlices = 4096;
constexpr int64_t kMaxConcurrency = 256;
constexpr int64_t kMaxSeconds = 10'000'000;

const Strings kFields = {"name",
                         "stages",
                         "launcher",
                         "launcher_args",
                         "timeout_seconds",
                         "concurrency",
                         "base_output_directory",
                         "env",
                         "jobset",
                         "config",
                         "keys",
                         "models",
                         "topologies",
                         "slices",
                         "overrides",
                         "owner",
                         "tags",
                         "chip_config",
                         "cases",
                         "quarantined",
                         "bq_enable",
                         "bq_db_project",
                         "bq_db_dataset"};
const Strings kLabelFields = {"owner", "tags", "chip_config"};

// What a model may set for itself, in place of the recipe's.
struct Model {
  std::string name = "default";
  std::string config;
  TextMap keys;
  Strings topologies = {""};
  std::vector<int64_t> slices = {1};
  Labels labels;
};

TextMap layered(TextMap over, TextMap under) {
  over.merge(under);
  return over;
}

class RecipeReader {
 public:
  RecipeReader(std::string path, const Strings& assignments) : path_(std::move(path)) {
    for (const YamlEntry& entry : parse_yaml_mapping(read_file(path_, kMaxConfigBytes), path_)) {
      const std::string where = fmt::format("{}:{}", path_, entry.line);
      attempt(where, [&] {
        if (!fields_.try_emplace(choice_of(entry.key, kFields), entry.value, where).second)
          fail("{} is already set; remove one", excerpt(entry.key));
      });
    }
    if (fields_.empty() && problems_.empty()) fail("{} is empty; list some models or keys", path_);
    for (const std::string& assignment : assignments)
      attempt("the arguments", [&] { assign(assignment); });
  }

  Recipe read() {
    read_running();
    read_bigquery();
    Model usual;
    for (const char* name :
         {"config", "keys", "topologies", "slices", "owner", "tags", "chip_config"})
      field(name, [&](const Json& value) { read_model_field(name, value, usual); });
    std::vector<Model> models = {usual};
    field("models", [&](const Json& value) {
      models.clear();
      for (const Json& item : value.is_array() ? value : Json::array({value}))
        models.push_back(model_of(item, usual));
      if (models.empty()) fail("list at least one");
    });
    std::map<std::string, TextMap> overrides;
    field("overrides", [&](const Json& value) {
      if (value.is_string() || value.is_array()) fail("write `name: {{key: value}}` for each");
      for (const auto& [name, keys] : value.items()) overrides[name_of(name)] = keys_of(keys);
    });
    if (overrides.empty()) overrides[""];
    attempt(path_, [&] { expand(models, overrides); });
    field("cases", [&](const Json& value) {
      for (const Json& item : value.is_object() || value.is_string() ? Json::array({value}) : value)
        label_cases(item);
    });
    settle_chip_configs();
    field("quarantined", [&](const Json& value) {
      const Strings patterns = texts_of(value);
      for (Case& own : recipe_.cases) own.is_quarantined = matches_any(patterns, own.name);
    });
    attempt(path_, [&] { check_launcher(); });
    problems_.raise_if_any("the recipe is not valid");
    return std::move(recipe_);
  }

 private:
  template <typename Work>
  void attempt(const std::string& where, const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      problems_.add("{}: {}", where, error.what());
    }
  }

  template <typename Read>
  void field(const std::string& name, const Read& read) {
    if (!fields_.contains(name)) return;
    const auto& found = fields_.at(name);
    attempt(found.second + ": " + name, [&] { read(found.first); });
  }

  void assign(const std::string& assignment) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos)
      fail("'{}' is not key=value; only the first may be a file", excerpt(assignment));
    const std::string name = to_lower(trim(assignment.substr(0, equals)));
    const std::string text = assignment.substr(equals + 1);
    if (contains(kFields, name)) {
      const bool is_structured = text.starts_with('[') || text.starts_with('{');
      fields_[name] = {is_structured ? parse_yaml_value(text) : Json(text), "the arguments"};
      is_matrix_replaced_ |= contains({"models", "topologies", "slices", "overrides"}, name);
    } else {
      given_ = layered(keys_of({{name, text}}), given_);
    }
  }

  void read_running() {
    const std::string file = base_name(path_);
    recipe_.name = file.substr(0, file.rfind('.'));
    RE2::GlobalReplace(&recipe_.name, "[^A-Za-z0-9_.-]|^[.-]|^$", "_");
    field("name", [&](const Json& value) { recipe_.name = name_of(value); });
    field("stages", [&](const Json& value) {
      Strings stages;
      for (const std::string& stage : texts_of(value))
        stages.push_back(choice_of(stage, {"train", "compile", "simulate"}));
      if (stages.size() != 1 && stages != Strings{"compile", "simulate"})
        fail("write one stage, or [compile, simulate]");
      recipe_.stages = stages;
    });
    field("launcher", [&](const Json& value) {
      recipe_.launcher = choice_of(value, {"local", "mpirun", "slurm", "jobset"});
    });
    field("launcher_args",
          [&](const Json& value) { recipe_.launcher_args = launcher_arguments_of(value); });
    field("timeout_seconds", [&](const Json& value) {
      recipe_.timeout_seconds = static_cast<double>(count_of(value, kMaxSeconds));
    });
    field("concurrency", [&](const Json& value) {
      recipe_.concurrency = static_cast<int>(count_of(value, kMaxConcurrency));
    });
    field("base_output_directory",
          [&](const Json& value) { recipe_.base_output_directory = expand_home(text_of(value)); });
    field("env", [&](const Json& value) { recipe_.environment = variables_of(value); });
    field("jobset", [&](const Json& value) {
      const Json settings = fields_of(value, {"image", "queue", "priority_class", "service_account",
                                              "env_secret", "node_selector", "host_network"});
      for (const auto& [name, own] : settings.items()) {
        if (name == "node_selector") {
          recipe_.node_selector = labels_of(own);
        } else {
          recipe_.jobset[name] = name == "host_network" ? dump_json(flag_of(own)) : text_of(own);
        }
      }
    });
  }

  void read_bigquery() {
    Dataset dataset;
    field("bq_db_project", [&](const Json& value) { dataset.project = text_of(value); });
    field("bq_db_dataset", [&](const Json& value) { dataset.name = text_of(value); });
    field("bq_enable", [&](const Json& value) {
      if (!flag_of(value)) return;
      require_valid(dataset);
      recipe_.bigquery = dataset;
    });
  }

  void read_model_field(const std::string& name, const Json& value, Model& model) const {
    if (name == "name") {
      model.name = name_of(value);
    } else if (name == "config") {
      model.config = canonical_path(join_path(parent_of(path_), expand_home(text_of(value))));
      if (!is_file(model.config)) fail("there is no file {}", excerpt(model.config));
    } else if (name == "keys") {
      model.keys = layered(keys_of(value), model.keys);
    } else if (contains(kLabelFields, name)) {
      model.labels.read(name, value);
    } else if (texts_of(value).empty()) {
      fail("list at least one of the {}", name);
    } else if (name == "slices") {
      model.slices.clear();
      for (const std::string& count : texts_of(value))
        model.slices.push_back(count_of(count, kMaxSlices));
    } else {
      model.topologies = texts_of(value);
      for (std::string& topology : model.topologies) {
        topology = to_lower(trim(topology));
        if (!Machines::of(topology))
          fail("'{}' is neither a compile_topology, such as v5e-256, nor cpu-N", excerpt(topology));
      }
    }
  }

  // A name alone is a preset's.
  Model model_of(const Json& item, Model model) const {
    if (!item.is_object()) {
      model.keys["model_name"] = model.name = choice_of(item, builtin_presets());
      return model;
    }
    const Json fields = fields_of(
        item, {"name", "config", "keys", "topologies", "slices", "owner", "tags", "chip_config"});
    if (!fields.contains("name")) fail("give each model a name");
    for (const auto& [name, value] : fields.items()) read_model_field(name, value, model);
    if (contains(builtin_presets(), model.name) && !fields.contains("config"))
      model.keys.try_emplace("model_name", model.name);
    return model;
  }

  void expand(const std::vector<Model>& models, const std::map<std::string, TextMap>& overrides) {
    for (const Model& model : models) {
      for (const std::string& topology : model.topologies) {
        for (const int64_t slices : model.slices) {
          if (topology.empty() && slices > 1) fail("several slices need topologies");
          const std::string place = topology.empty() ? "" : fmt::format("-{}x{}", slices, topology);
          for (const auto& [variant, keys] : overrides) {
            add({model.name + place + (variant.empty() ? "" : '-' + variant), model.name, topology,
                 Machines::of(topology), slices, model.config,
                 layered(given_, layered(keys, model.keys)), model.labels});
          }
        }
      }
    }
  }

  void add(Case own) {
    if (!names_.insert(own.name).second) fail("two cases are named {}; remove one", own.name);
    if (names_.size() > kMaxCases) fail("the matrix has more than {} cases", kMaxCases);
    recipe_.cases.push_back(std::move(own));
  }

  void label_cases(const Json& item) {
    Json fields =
        item.is_object() ? fields_of(item, {"match", "owner", "tags", "chip_config"}) : Json();
    if (!fields.contains("match"))
      fail("write each as `- {{match: PATTERN, owner: TEAM}}`; the matrix makes the cases");
    const Strings patterns = texts_of(fields["match"]);
    fields.erase("match");
    Labels unmatched;
    for (const auto& [name, value] : fields.items()) unmatched.read(name, value);
    bool is_used = false;
    for (Case& own : recipe_.cases) {
      if (!matches_any(patterns, own.name)) continue;
      for (const auto& [name, value] : fields.items()) own.labels.read(name, value);
      is_used = true;
    }
    if (!is_used && !is_matrix_replaced_ && !recipe_.cases.empty())
      fail("'{}' matches no case; a pattern must match a whole name, such as {}",
           excerpt(join(patterns, ", ")), recipe_.cases[0].name);
  }

  // The first case of each chip speaks for the rest.
  void settle_chip_configs() {
    std::set<std::string> seen;
    for (Case& own : recipe_.cases) {
      try {
        own.labels.settle_chip_config(own.machines);
      } catch (const Error& error) {
        if (seen.insert(error.what()).second)
          problems_.add("{}: {}: {}", path_, own.name, error.what());
      }
    }
  }

  void check_launcher() const {
    const std::string& launcher = recipe_.launcher;
    if (launcher == "local") {
      if (!recipe_.launcher_args.empty()) fail("launcher_args need a launcher");
      return;
    }
    if (!recipe_.trains()) fail("compile and simulate run on this machine; set launcher: local");
    for (const Case& own : recipe_.cases) {
      if (!own.machines) fail("launcher: {} needs topologies, which {} lacks", launcher, own.name);
      if (launcher == "jobset" && own.machines->torus.empty())
        fail("launcher: jobset is for TPUs, and {} is not on them", own.name);
    }
    if (launcher != "jobset") return;
    for (const auto& [name, value] : recipe_.environment) {
      if (has_secret(value))
        fail("the manifest would show the password in {}; move it to the jobset's env_secret",
             name);
    }
    if (!recipe_.jobset.contains("image")) fail("launcher: jobset needs `jobset: {{image: NAME}}`");
    if (recipe_.base_output_directory.empty())
      fail("launcher: jobset needs a base_output_directory that the pods share with this machine");
  }

  std::string path_;
  std::map<std::string, std::pair<Json, std::string>> fields_;  // With where each is.
  TextMap given_;
  bool is_matrix_replaced_ = false;  // By the arguments, so the file's patterns may match nothing.
  std::set<std::string> names_;
  Recipe recipe_;
  Problems problems_;
};

}  // namespace

TextMap Recipe::shown_environment() const {
  TextMap shown = environment;
  for (auto& [variable, value] : shown) value = without_secrets(value);
  return shown;
}

Recipe read_recipe(const std::string& path, const Strings& assignments) {
  return RecipeReader(path, assignments).read();
}

bool matches_any(const Strings& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
  });
}

void require_valid(const Dataset& dataset) {
  if (!RE2::FullMatch(dataset.project, "[a-z0-9][a-z0-9.:-]*"))
    fail("bq_db_project is '{}'; give a project's ID, such as my-project",
         excerpt(dataset.project));
  if (!RE2::FullMatch(dataset.name, "\\w+"))
    fail("bq_db_dataset is '{}'; use letters, digits and underscores", excerpt(dataset.name));
}

}  // namespace weft::bench
