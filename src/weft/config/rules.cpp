#include "weft/config/rules.h"

#include <algorithm>

namespace weft {

bool Rules::require(bool holds, const Strings& keys, const std::string& reason) {
  if (holds) return true;
  if (std::ranges::all_of(keys, [&](const std::string& key) { return trusts(key); })) {
    Strings cited;
    for (const std::string& key : keys) {
      const bool is_computed = config.origin(key).is_derived && !config.is_set(key);
      cited.push_back(is_computed ? key + '=' + config.display(key) : config.cite(key));
    }
    problems_.add("{}: {}", join(cited, ", "), reason);
  }
  return false;
}

}  // namespace weft
