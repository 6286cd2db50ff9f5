#pragma once

#include <optional>
#include <set>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {

class Config;
struct Key;

// A configuration as a family reads it. It notes the keys that are read, so that one that the user
// set to no purpose can be refused.
class ModelKeys {
 public:
  explicit ModelKeys(const Config& config) : config_(config) {}

  const Config& config() const { return config_; }

  bool flag(const std::string& key);
  int64_t integer(const std::string& key);
  double real(const std::string& key);
  const std::string& text(const std::string& key);
  Strings strings(const std::string& key);
  // Nothing for a key that is null.
  std::optional<bool> optional_flag(const std::string& key);
  // 0 for a key that is null or negative.
  double positive(const std::string& key);

  // For a key that presets of this family set, though the family is the same without it.
  void tolerate(const std::string& key) { tolerated_.insert(key); }
  void require(bool holds, const Strings& keys, std::string_view rule);

  // The keys that only some families have, and that are not at their defaults: those that were
  // read, or else those that were not even tolerated.
  std::vector<const Key*> changed(bool were_read) const;
  // Throws if a requirement failed.
  void finish() const { problems_.raise_if_any("the model cannot be built"); }

 private:
  const Config& noting(const std::string& key);

  const Config& config_;
  std::set<std::string> read_;
  std::set<std::string> tolerated_;
  Problems problems_;
};

}  // namespace weft
