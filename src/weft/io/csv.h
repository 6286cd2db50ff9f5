#pragma once

#include <string>

#include "weft/base/text.h"
#include "weft/io/json.h"

namespace weft {

// Text that a spreadsheet would run as a formula gets an apostrophe first.
inline std::string csv_cell(const Json& value) {
  if (value.is_null()) return "";
  std::string text = value.is_string() ? value.get<std::string>() : dump_json(value);
  if (value.is_string() && text.find_first_of("=+-@\t\r") == 0) text = '\'' + text;
  return text.find_first_of(",\"\r\n") == std::string::npos
             ? text
             : '"' + replace_all(text, "\"", "\"\"") + '"';
}

}  // namespace weft
