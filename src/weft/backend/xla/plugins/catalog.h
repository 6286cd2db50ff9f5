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

// Loads the CUDA libraries that pip put beside a plugin, as JAX does, so that it finds them. The
// one that Weft installed has none there, so it gets those of a Python environment that also has
// CUDA's compiler, unless XLA_FLAGS names a toolkit.
void load_cuda_libraries(const std::string& plugin);

}  // namespace weft::xla
