#include "weft/config/files.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

std::vector<YamlEntry> read_entries(const std::string& path) {
  const auto stands_for = [&](const std::string& name, const std::string& meaning) {
    const std::string whole = '/' + path;
    if (!(whole.ends_with("/maxtext/configs/" + name) ||
          whole.ends_with("/MaxText/configs/" + name)) ||
        path_exists(path))
      return false;
    log_info("{} is MaxText's own file and is not here, so it means {}", path, meaning);
    return true;
  };
  if (stands_for("base.yml", "the built-in defaults")) return {};
  // The rest of that file lays out vLLM's mesh.
  if (stands_for("inference/vllm.yml", "weight_dtype=bfloat16 override_model_config=true"))
    return {{"weight_dtype", "bfloat16", 0}, {"override_model_config", true, 0}};
  for (const std::string kind : {"sft", "dpo"}) {
    // Older versions have no post_train folder.
    for (const std::string& name : {"post_train/" + kind, kind}) {
      if (stands_for(name + ".yml", "use_" + kind + "=true")) return {{"use_" + kind, true, 0}};
    }
  }
  if (base_name(path) == "base.yml" && !path_exists(path))
    fail("there is no file {}; correct the path, or leave it out for the built-in defaults", path);
  return parse_yaml_mapping(read_file(path, kMaxConfigBytes), path);
}

}  // namespace

const std::vector<YamlEntry>& ConfigFiles::entries(const std::string& path) {
  const std::lock_guard lock(mutex_);
  if (!files_.contains(path)) files_[path] = std::async(std::launch::deferred, read_entries, path);
  return files_.at(path).get();
}

bool ConfigFiles::has(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return files_.contains(path) || is_file(path);
}

}  // namespace weft
