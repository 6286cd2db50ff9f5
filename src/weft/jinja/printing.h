#pragma once

#include <optional>

#include "weft/jinja/value.h"

// Values as text, as Python writes them.
namespace weft::jinja {

std::string str(const Value& value);
std::string repr(const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool escapes_non_ascii = false;
  bool sorts_keys = false;
};

std::string to_json(const Value& value, const JsonStyle& style = {});

// `pattern % values`, and `pattern.format(...)`, both without widths or precisions.
std::string format_percent(std::string_view pattern, const Values& values);
std::string format_braces(std::string_view pattern, const Arguments& arguments);

}  // namespace weft::jinja
