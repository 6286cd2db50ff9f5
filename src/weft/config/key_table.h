#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/text.h"

namespace weft {

enum class KeyKind {
  kSupported,
  kHint,         // Accepted, and has no effect on results.
  kUnsupported,  // Resolved, but a job refuses it away from its defaults.
  kDerived,      // Computed; it cannot be set.
};

// What a key bears on. A resumed run must keep its model, data and optimizer keys.
enum class KeyRole { kGeneral, kModel, kData, kOptimizer, kTrain, kDecode };

// A row of configs/keys/, which the parser, the help and the reference page all come from.
struct Key {
  std::string name;
  KeyKind kind;
  KeyRole role;
  std::string section;
  std::string help;
  Strings types;  // Tried in order.
  std::string default_json;
  std::string other_defaults_json;  // A list: what other versions of MaxText default to.
  std::string range;                // "a..b", ">=a", ">a" or empty.
  Strings choices;
  Strings runnable_choices;

  bool is_secret() const { return name == "hf_access_token"; }
};

// In the order of the files.
const std::vector<Key>& all_keys();

// Null if there is no such key.
const Key* find_key(std::string_view name);

// Whether there are keys such as `name`.child.
bool is_key_group(std::string_view name);

// Says that `name` is no key, with a suggestion if there is one.
std::string describe_unknown_key(std::string_view name);

}  // namespace weft
