#include "weft/backend/xla/pjrt/plugin.h"

#include <dlfcn.h>

#include "weft/backend/xla/pjrt/api.h"
#include "weft/io/paths.h"

namespace weft::xla {
namespace {

// The first with every function that Weft calls.
constexpr int kOldestMinorVersion = 61;
// Programs use only what this version has, in its syntax.
constexpr std::array<int64_t, 3> kStableHlo = {1, 8, 0};

constexpr const char* kRemedy = "`weft plugins install` fetches one that works";

const PJRT_Api* open_api(const std::string& path) {
  if (!is_file(path)) fail("there is no PJRT plugin at {}; {}", path, kRemedy);
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) fail("cannot load the PJRT plugin: {}; {}", dlerror(), kRemedy);
  auto* get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  const PJRT_Api* api = get_api == nullptr ? nullptr : get_api();
  if (api == nullptr) fail("{} is not a PJRT plugin: it has no GetPjrtApi; {}", path, kRemedy);
  return api;
}

}  // namespace

const Plugin& Plugin::load(const std::string& path) {
  static std::map<std::string, Plugin> loaded;
  const std::string canonical = canonical_path(path);
  if (!loaded.contains(canonical)) loaded.emplace(canonical, Plugin(canonical));
  return loaded.at(canonical);
}

Plugin::Plugin(std::string path) : path_(std::move(path)), api_(open_api(path_)) {
  const PJRT_Api_Version& version = api_->pjrt_api_version;
  versions_ = fmt::format("PJRT {}.{}", version.major_version, version.minor_version);
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinorVersion)
    fail("{} speaks {}, and Weft needs {}.{} or a later {}.x; {}", path_, versions_, PJRT_API_MAJOR,
         kOldestMinorVersion, PJRT_API_MAJOR, kRemedy);
  WEFT_PJRT(*api_, Plugin_Initialize);

  const auto found = WEFT_PJRT(*api_, Plugin_Attributes);
  Settings attributes = settings_of({found.attributes, found.num_attributes});
  const std::vector<int64_t> needed(kStableHlo.begin(), kStableHlo.end());
  const auto stated = [&](const char* name) {
    const auto* numbers = std::get_if<std::vector<int64_t>>(&attributes[name]);
    return numbers == nullptr ? needed : *numbers;
  };
  const std::vector<int64_t> newest = stated("stablehlo_current_version");
  const std::vector<int64_t> oldest = stated("stablehlo_minimum_version");
  if (newest < needed || oldest > needed) {
    fail("{} reads StableHLO {} to {}, and Weft writes {}; {}", path_, fmt::join(oldest, "."),
         fmt::join(newest, "."), fmt::join(needed, "."), kRemedy);
  }
  versions_ += fmt::format(", StableHLO {}", fmt::join(newest, "."));
}

}  // namespace weft::xla
