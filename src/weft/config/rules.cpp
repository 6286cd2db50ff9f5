#include "weft/config/rules.h"

#include <algorithm>

namespace weft {

bool DraftConfig::require(bool holds, const Strings& keys, const std::string& reason) {
  if (holds) return true;
  if (std::ranges::all_of(keys, [&](const std::string& key) { return trusts(key); })) {
    Strings cited;
    for (const std::string& key : keys) {
      const bool is_computed = origin(key).is_derived && !is_set(key);
      cited.push_back(is_computed ? key + '=' + display(key) : cite(key));
    }
    problems_.add("{}: {}", join(cited, ", "), reason);
  }
  return false;
}

}  // namespace weft
