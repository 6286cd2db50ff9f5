#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "weft/base/error.h"

struct PJRT_Api;

namespace weft::xla {

using Setting = std::variant<std::string, int64_t, std::vector<int64_t>, float, bool>;
using Settings = std::map<std::string, Setting>;

// A loaded PJRT plugin. It stays loaded until the process ends.
class Plugin {
 public:
  // Throws if the file is no plugin, or speaks a version of PJRT or StableHLO that Weft does not.
  static const Plugin& load(const std::string& path);

  const PJRT_Api& api() const { return *api_; }
  const std::string& path() const { return path_; }
  // Such as "PJRT 0.81, StableHLO 1.13.0".
  const std::string& versions() const { return versions_; }

 private:
  explicit Plugin(std::string path);

  std::string path_;
  const PJRT_Api* api_;
  std::string versions_;
};

}  // namespace weft::xla
