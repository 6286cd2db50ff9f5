#pragma once

#include <algorithm>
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

// The words of the column `tags`, by which code picks out sets of keys.
enum class KeyTag {
  kDevices,     // Left out of a job that computes nothing.
  kImages,      // Idle unless the model reads images.
  kOtherMedia,  // A preset that sets it runs as its text model.
  kExamples,    // It would change the examples that `weft data` makes, whatever its role.
  kFamily,      // Refused away from its default, unless the model's family reads it.
  kContext,  // It stretches the context and has no weights, so load_full_state_path may change it.
  kUncompiled,  // A compiled train step holds for any value.
  kUntimed,     // A step takes the same time with any value.
  kSecret,      // Never shown or saved.
};

// A row of configs/keys/, which the parser, the help and the reference page all come from.
struct Key {
  std::string name;
  KeyKind kind;
  KeyRole role;
  std::string heading;  // Only for the reference page and the help.
  std::string help;
  Strings types;  // Tried in order.
  std::string default_json;
  std::string other_defaults_json;  // A list: what other versions of MaxText default to.
  std::string range;                // "a..b", ">=a", ">a" or empty.
  Strings choices;
  Strings runnable_choices;
  std::vector<KeyTag> tags;
  // What it was, in effect, for a checkpoint or a compiled step that is older than the key.
  std::string unsaved_json;

  bool has(KeyTag tag) const { return std::ranges::count(tags, tag) > 0; }
  bool is_secret() const { return has(KeyTag::kSecret); }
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
