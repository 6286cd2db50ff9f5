#pragma once

#include <optional>
#include <string>
#include <vector>

namespace weft::xla {

// A maker's wheel that holds a PJRT plugin, from configs/plugins.tsv.
struct PluginWheel {
  std::string name;  // cpu, cuda or tpu
  std::string package;
  std::string version;
  std::string platform;
  std::string sha256;
  std::string library;  // Its path in the wheel.
  std::string pattern;  // Its path under site-packages, in any version.

  // Where Weft installs it.
  std::string installed_path() const;
};

const std::vector<PluginWheel>& plugin_wheels();
// Throws if there is none of that name.
const PluginWheel& plugin_wheel(const std::string& name);

// $WEFT_CACHE_DIR, or else weft under the user's cache.
std::string cache_directory();

// The one that Weft installed, or else one in a Python environment.
std::optional<std::string> find_plugin(const std::string& name);

// Checks a wheel against its pinned checksum, and unpacks its plugin to installed_path(). With no
// `wheel_path`, pip downloads it, from the index and through the proxy that pip is set up for.
void install_plugin(const PluginWheel& wheel, const std::string& wheel_path = "");

}  // namespace weft::xla
