#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/text.h"

// What to write for a name that is not Weft's.
namespace weft {

// A row of configs/foreign_names.tsv: a setting of TRL, Transformers, Axolotl or vLLM.
struct ForeignName {
  // Such as "did you mean num_epoch?", and then any difference.
  std::string advice() const;

  Strings names;
  Strings settings;  // Weft's: keys, key=value or flags. There may be none.
  std::string note;  // How the meaning differs, or what to do instead.
};

const std::vector<ForeignName>& foreign_names();
// Null if there is none.
const ForeignName* find_foreign_name(std::string_view name);

// For a foreign name, a key without its group, or a misspelling. Nothing for any other.
std::optional<std::string> advice_for_key(std::string_view name);

}  // namespace weft
