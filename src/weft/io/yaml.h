#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/io/json.h"

// YAML as written: every scalar stays text, because only its key can say what type it has.
namespace weft {

inline constexpr int64_t kMaxConfigBytes = 1 << 20;

struct YamlEntry {
  std::string key;
  Json value;
  int line;
};

// The entries of a top-level mapping. Errors start with `name` and the line.
std::vector<YamlEntry> parse_yaml_mapping(std::string text, const std::string& name);

Json parse_yaml_value(std::string_view text);

}  // namespace weft
