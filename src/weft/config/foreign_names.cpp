#include "weft/config/foreign_names.h"

#include <algorithm>

#include "weft/config/key_table.h"
#include "weft/io/builtin.h"

namespace weft {

std::string ForeignName::advice() const {
  if (settings.empty()) return note;
  return "did you mean " + join(settings, " ") + (note.empty() ? "?" : "? " + note);
}

const std::vector<ForeignName>& foreign_names() {
  static const auto kAll = [] {
    std::vector<ForeignName> all;
    for (TableRow& row : builtin_table("foreign_names.tsv")) {
      all.push_back({split(row["names"], ' '), split(row["weft"], ' '), row["note"]});
      std::erase(all.back().settings, "");
    }
    return all;
  }();
  return kAll;
}

const ForeignName* find_foreign_name(std::string_view name) {
  const auto found = std::ranges::find_if(
      foreign_names(), [&](const ForeignName& foreign) { return contains(foreign.names, name); });
  return found == foreign_names().end() ? nullptr : &*found;
}

std::optional<std::string> advice_for_key(std::string_view name) {
  const std::string word = replace_all(to_lower(name), "-", "_");
  if (const ForeignName* foreign = find_foreign_name(word)) return foreign->advice();
  // Of equally close names the first wins, and the keys that work come first.
  Strings names = {"base_config"};
  for (const Key& key : all_keys()) {
    if (key.kind == KeyKind::kSupported && key.name.ends_with('.' + word))
      return "did you mean " + key.name + '?';
    if (key.kind != KeyKind::kDerived) names.push_back(key.name);
  }
  for (const ForeignName& foreign : foreign_names())
    names.insert(names.end(), foreign.names.begin(), foreign.names.end());
  const std::optional<std::string> match = closest_match(word, names);
  if (!match) return std::nullopt;
  const ForeignName* foreign = find_foreign_name(*match);
  return foreign != nullptr ? foreign->advice() : "did you mean " + *match + '?';
}

}  // namespace weft
