#include "weft/config/key_table.h"

#include <algorithm>
#include <map>

#include "weft/base/error.h"
#include "weft/config/added_choice.h"
#include "weft/config/builtin.h"
#include "weft/config/foreign_names.h"

namespace weft {
namespace {

void parse_constraint(const std::string& constraint, Key& key) {
  if (constraint.starts_with('>') || constraint.find("..") != std::string::npos) {
    key.range = constraint;
  } else if (!constraint.empty()) {
    for (const std::string& choice : split(constraint, '|')) {
      const bool is_runnable = !choice.starts_with('!');
      key.choices.push_back(choice.substr(is_runnable ? 0 : 1));
      if (is_runnable) key.runnable_choices.push_back(choice);
    }
  }
}

std::vector<Key> read_keys() {
  const std::map<std::string, KeyRole> roles = {
      {"", KeyRole::kGeneral},    {"model", KeyRole::kModel},         {"data", KeyRole::kData},
      {"train", KeyRole::kTrain}, {"optimizer", KeyRole::kOptimizer}, {"decode", KeyRole::kDecode}};
  const std::map<std::string, KeyTag> tags = {
      {"devices", KeyTag::kDevices},        {"images", KeyTag::kImages},
      {"other_media", KeyTag::kOtherMedia}, {"examples", KeyTag::kExamples},
      {"family", KeyTag::kFamily},          {"context", KeyTag::kContext},
      {"uncompiled", KeyTag::kUncompiled},  {"untimed", KeyTag::kUntimed},
      {"secret", KeyTag::kSecret}};
  std::vector<Key> keys;
  const auto read = [&](std::string_view file, KeyKind kind) {
    for (TableRow& row : builtin_table(file)) {
      row.try_emplace("default", "null");
      row.try_emplace("other_defaults", "[]");
      keys.push_back({row["key"], kind, roles.at(row["role"]), row["heading"], row["help"],
                      split(row["type"], '|'), row["default"], row["other_defaults"]});
      // Experts were not rounded until there was a key for it.
      keys.back().unsaved_json = row["key"] == "quantize_experts" ? "false" : row["default"];
      parse_constraint(row["constraint"], keys.back());
      for (const std::string& tag : split(row["tags"], ' ')) {
        if (!tag.empty()) keys.back().tags.push_back(tags.at(tag));
      }
    }
  };
  read("keys/supported.tsv", KeyKind::kSupported);
  read("keys/derived.tsv", KeyKind::kDerived);
  read("keys/hints.tsv", KeyKind::kHint);
  read("keys/differences.tsv", KeyKind::kHint);  // Hints whose help says what Weft does instead.
  read("keys/unsupported.tsv", KeyKind::kUnsupported);
  return keys;
}

std::vector<Key>& key_table() {
  static std::vector<Key> keys = read_keys();
  return keys;
}

const std::map<std::string_view, const Key*>& keys_by_name() {
  static const auto kIndex = [] {
    std::map<std::string_view, const Key*> index;
    for (const Key& key : all_keys()) {
      if (!index.emplace(key.name, &key).second) fail("the key {} is declared twice", key.name);
    }
    return index;
  }();
  return kIndex;
}

}  // namespace

const std::vector<Key>& all_keys() { return key_table(); }

void add_choice(const std::string& key, const std::string& choice) {
  const auto found = std::ranges::find(key_table(), key, &Key::name);
  if (found == key_table().end() || found->choices.empty()) fail("{} has no choices", key);
  if (contains(found->choices, choice)) fail("{}={} is taken; choose another name", key, choice);
  found->choices.push_back(choice);
  found->runnable_choices.push_back(choice);
}

const Key* find_key(std::string_view name) {
  const auto found = keys_by_name().find(name);
  return found == keys_by_name().end() ? nullptr : found->second;
}

bool is_key_group(std::string_view name) {
  const std::string prefix = std::string(name) + '.';
  const auto next = keys_by_name().lower_bound(prefix);
  return next != keys_by_name().end() && next->first.starts_with(prefix);
}

std::string describe_unknown_key(std::string_view name) {
  return fmt::format("there is no key '{}'; {}", excerpt(name),
                     advice_for_key(name).value_or("`weft config --keys` lists them"));
}

}  // namespace weft
