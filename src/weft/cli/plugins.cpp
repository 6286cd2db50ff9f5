#include "weft/backend/plugins.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/io/paths.h"

namespace weft {

int plugins_list_command() {
  for (const xla::PluginWheel& wheel : xla::plugin_wheels()) {
    const std::optional<std::string> path = xla::find_plugin(wheel.name);
    const std::string pinned = wheel.package + ' ' + wheel.version;
    log_result(
        "{:<5} {}", wheel.name,
        !path
            ? fmt::format("not installed; `weft plugins install {}` fetches {}", wheel.name, pinned)
            : fmt::format("{} ({})", *path,
                          path == wheel.installed_path() ? pinned : "from the environment"));
  }
  return 0;
}

int plugins_install_command(const Strings& names, const std::string& wheel_path) {
  if (!wheel_path.empty() && names.size() > 1) fail("a wheel holds one plugin; name only that one");
  std::vector<xla::PluginWheel> wheels;
  for (const std::string& name : names) wheels.push_back(xla::plugin_wheel(name));
  for (const xla::PluginWheel& wheel : wheels) {
    if (!is_file(wheel.installed_path()) || !wheel_path.empty()) {
      if (wheel.name == "tpu")
        log_info("libtpu is Google's, and its use is under Google Cloud's terms");
      xla::install_plugin(wheel, wheel_path);
    }
    log_result("{} {} is installed at {}", wheel.package, wheel.version, wheel.installed_path());
  }
  return 0;
}

}  // namespace weft
