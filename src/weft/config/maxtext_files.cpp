#include "weft/config/maxtext_files.h"

#include <mutex>
#include <set>

#include "weft/base/log.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// A job reads its configuration several times.
void log_stand_in(const std::string& path, const std::string& meaning) {
  static std::mutex mutex;
  static std::set<std::string> logged;
  const std::lock_guard lock(mutex);
  if (logged.insert(path).second)
    log_info("{} is MaxText's own file and is not here, so it means {}", path, meaning);
}

}  // namespace

std::optional<Settings> maxtext_file(const std::string& path, Layer layer) {
  const auto is_named = [&](const std::string& name) {
    const std::string whole = '/' + path;
    return (whole.ends_with("/maxtext/configs/" + name) ||
            whole.ends_with("/MaxText/configs/" + name)) &&
           !path_exists(path);
  };
  if (is_named("base.yml")) {
    log_stand_in(path, "the built-in defaults");
    return Settings();
  }
  for (const std::string kind : {"sft", "dpo"}) {
    // Older versions have no post_train folder.
    if (!is_named("post_train/" + kind + ".yml") && !is_named(kind + ".yml")) continue;
    log_stand_in(path, "use_" + kind + "=true");
    return Settings{{"use_" + kind, {true, {layer, path}}}};
  }
  return std::nullopt;
}

}  // namespace weft
