#include "weft/backend/plugins.h"

#include <dlfcn.h>

#include "weft/backend/xla/plugins/environment.h"
#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/builtin.h"
#include "weft/io/paths.h"

namespace weft::xla {
namespace {

// As patterns, in the order in which Python would be likely to use them. No Python is run.
Strings package_directories() {
  Strings directories = split(environment_variable("PYTHONPATH").value_or(""), ':');
  Strings prefixes;
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"})
    prefixes.push_back(environment_variable(name).value_or(""));
  for (const std::string& folder : split(environment_variable("PATH").value_or(""), ':')) {
    if (is_file(join_path(folder, "python3"))) prefixes.push_back(join_path(folder, ".."));
  }
  prefixes.insert(prefixes.end(), {expand_home("~/.local"), "/usr/local", "/usr"});
  for (const std::string& prefix : prefixes)
    directories.push_back(join_path(prefix, "lib/python3*/{site,dist}-packages"));
  // A plugin is code, so none is taken from wherever the command happens to run.
  std::erase_if(directories,
                [](const std::string& directory) { return !directory.starts_with('/'); });
  return directories;
}

// The last match in the first of those that has any.
std::optional<std::string> find_in_packages(const std::string& pattern) {
  for (const std::string& directory : package_directories()) {
    const Strings found = glob_files(join_path(directory, pattern));
    if (!found.empty()) return found.back();
  }
  return std::nullopt;
}

}  // namespace

std::string PluginWheel::installed_path() const {
  return fmt::format("{}/plugins/{}-{}/{}", cache_directory(), package, version,
                     base_name(library));
}

const std::vector<PluginWheel>& plugin_wheels() {
  static const std::vector<PluginWheel> kWheels = [] {
    std::vector<PluginWheel> wheels;
    for (const TableRow& row : builtin_table("plugins.tsv"))
      wheels.push_back({row.at("name"), row.at("package"), row.at("version"), row.at("platform"),
                        row.at("sha256"), row.at("library"), row.at("pattern")});
    return wheels;
  }();
  return kWheels;
}

const PluginWheel& plugin_wheel(const std::string& name) {
  for (const PluginWheel& wheel : plugin_wheels()) {
    if (wheel.name == to_lower(name)) return wheel;
  }
  fail("there is no plugin '{}'; choose cpu, cuda or tpu", excerpt(name));
}

std::string cache_directory() {
  const std::string shared =
      environment_variable("XDG_CACHE_HOME").value_or(expand_home("~/.cache"));
  return environment_variable("WEFT_CACHE_DIR").value_or(join_path(shared, "weft"));
}

std::optional<std::string> find_plugin(const std::string& name) {
  if (name == "tpu" && environment_variable("TPU_LIBRARY_PATH"))
    return environment_variable("TPU_LIBRARY_PATH");
  const PluginWheel& wheel = plugin_wheel(name);
  if (is_file(wheel.installed_path())) return wheel.installed_path();
  const std::optional<std::string> found = find_in_packages(wheel.pattern);
  return found ? std::optional(canonical_path(*found)) : std::nullopt;
}

void load_cuda_libraries(const std::string& plugin) {
  constexpr std::string_view kToolkitFlag = "xla_gpu_cuda_data_dir";
  std::string packages = parent_of(parent_of(parent_of(canonical_path(plugin))));
  if (plugin == plugin_wheel("cuda").installed_path() &&
      environment_variable("XLA_FLAGS").value_or("").find(kToolkitFlag) == std::string::npos) {
    // The CUDA toolkit, of the pinned plugin's major version, that pip put in a Python environment.
    if (const std::optional<std::string> ptxas = find_in_packages("nvidia/cu13/bin/ptxas")) {
      const std::string toolkit = canonical_path(parent_of(parent_of(*ptxas)));
      packages = parent_of(parent_of(toolkit));
      add_xla_flags(fmt::format("--{}='{}'", kToolkitFlag, toolkit));
      log_info("using the CUDA toolkit and libraries in {}", parent_of(toolkit));
    }
  }
  for (const char* name : {"cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "nccl", "cupti",
                           "cusparse", "cusolver", "cufft", "nvshmem_host", "cudnn"}) {
    for (const std::string& library :
         glob_files(fmt::format("{}/nvidia/*/lib/lib{}.so.[0-9]*", packages, name)))
      dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
}

}  // namespace weft::xla
