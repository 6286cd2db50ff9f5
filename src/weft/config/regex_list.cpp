#include "weft/config/regex_list.h"

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/yaml.h"

namespace weft {
namespace {

bool starts_quoted(std::string_view text) {
  return text.starts_with('"') || text.starts_with('\'');
}

// Each gives the length of what `text` starts with. That passes its end if it is never closed.
size_t quoted_length(std::string_view text) {
  size_t at = 1;
  while (at < text.size()) {
    const bool is_escape = text[0] == '"' ? text[at] == '\\' : text.substr(at, 2) == "''";
    if (!is_escape && text[at] == text[0]) break;
    at += is_escape ? 2 : 1;
  }
  return at + 1;
}

size_t character_class_length(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != ']') {
    const size_t name_end = text.substr(at, 2) == "[:" ? text.find(":]", at) : std::string::npos;
    at = name_end != std::string::npos ? name_end + 2 : at + (text[at] == '\\' ? 2 : 1);
  }
  return at + 1;
}

// Up to the comma or bracket that ends the item.
size_t item_length(std::string_view text) {
  size_t at = starts_quoted(text) ? quoted_length(text) : 0;
  for (int depth = 0; at < text.size();) {
    const char letter = text[at];
    if (letter == ']' || (letter == ',' && depth <= 0)) break;
    if (letter == '(' || letter == '{') ++depth;
    if (letter == ')' || letter == '}') --depth;
    at += letter == '[' ? character_class_length(text.substr(at)) : letter == '\\' ? 2 : 1;
  }
  return at;
}

}  // namespace

Json parse_regex_list(std::string_view text) {
  if (!text.starts_with('[')) return std::string(text);
  Json items = Json::array();
  for (std::string_view rest = text; !rest.starts_with(']');) {
    rest = trim(rest.substr(1));
    const size_t length = item_length(rest);
    if (length >= rest.size())
      fail("'{}' lacks a closing bracket or quote; write a list such as [a,'b']", excerpt(text));
    const std::string_view item = trim(rest.substr(0, length));
    if (!item.empty())
      items.push_back(starts_quoted(item) ? parse_yaml_value(item) : Json(std::string(item)));
    rest.remove_prefix(length);
    if (rest.starts_with(']') && rest.size() > 1) return std::string(text);
  }
  return items;
}

}  // namespace weft
