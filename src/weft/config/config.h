#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "weft/base/text.h"
#include "weft/io/json_fwd.h"

namespace weft {

// Each layer overrides those before it.
enum class Layer { kDefault, kCheckpoint, kFile, kPreset, kEnvironment, kArgument };

struct Origin {
  Layer layer = Layer::kDefault;
  std::string where = "the built-in defaults";  // Such as "run.yml:3".
  bool is_boilerplate = false;  // A default, repeated by a copy of MaxText's base.yml.
  bool is_changed = false;      // Set away from every version's default.
  bool is_derived = false;      // Then replaced by a computed value.
};

// Every key's value and where it came from. Asking for a key that does not exist, or for the wrong
// type, is a fault in the caller and throws.
class Config {
 public:
  // The defaults, with nothing derived.
  Config();

  bool flag(std::string_view key) const;
  int64_t integer(std::string_view key) const;
  double real(std::string_view key) const;
  const std::string& text(std::string_view key) const;
  Strings strings(std::string_view key) const;
  bool is_null(std::string_view key) const;
  const Json& value(std::string_view key) const { return *entry(key).value; }

  const Origin& origin(std::string_view key) const { return entry(key).origin; }
  // Whether the user chose the value, even if it equals the default.
  bool is_set(std::string_view key) const;
  // The value as it would be typed, or a mask for a secret.
  std::string display(std::string_view key) const;
  // "key=value (where)"
  std::string cite(std::string_view key) const;
  // One object with every key; secrets are masked.
  Json to_json() const;

  // What the user should hear of, though it is no error.
  const Strings& warnings() const { return warnings_; }

  void set(std::string_view key, Json value, Origin origin);
  void derive(std::string_view key, Json value);
  void warn(std::string warning) { warnings_.push_back(std::move(warning)); }

 private:
  struct Entry {
    std::shared_ptr<const Json> value;
    Origin origin;
  };

  const Entry& entry(std::string_view key) const;

  std::map<std::string, Entry, std::less<>> entries_;
  Strings warnings_;
};

}  // namespace weft
