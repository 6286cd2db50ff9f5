#include "weft/models/keys.h"

#include "weft/config/config.h"
#include "weft/config/key_table.h"

namespace weft {

const Config& ModelKeys::noting(const std::string& key) {
  read_.insert(key);
  return config_;
}

bool ModelKeys::flag(const std::string& key) { return noting(key).flag(key); }
int64_t ModelKeys::integer(const std::string& key) { return noting(key).integer(key); }
double ModelKeys::real(const std::string& key) { return noting(key).real(key); }
const std::string& ModelKeys::text(const std::string& key) { return noting(key).text(key); }
Strings ModelKeys::strings(const std::string& key) { return noting(key).strings(key); }

std::optional<bool> ModelKeys::optional_flag(const std::string& key) {
  return noting(key).is_null(key) ? std::nullopt : std::optional(flag(key));
}

double ModelKeys::positive(const std::string& key) {
  return noting(key).is_null(key) ? 0 : std::max(0.0, real(key));
}

std::vector<const Key*> ModelKeys::changed(bool were_read) const {
  std::vector<const Key*> found;
  for (const Key& key : all_keys()) {
    if (key.has(KeyTag::kFamily) && config_.origin(key.name).is_changed &&
        read_.contains(key.name) == were_read && (were_read || !tolerated_.contains(key.name)))
      found.push_back(&key);
  }
  return found;
}

void ModelKeys::require(bool holds, const Strings& keys, std::string_view rule) {
  if (holds) return;
  Strings cited;
  for (const std::string& key : keys) cited.push_back(config_.cite(key));
  problems_.add("{}: {}", join(cited, ", "), rule);
}

}  // namespace weft
