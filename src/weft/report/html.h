#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/base/text.h"

namespace weft::report {

// Any bytes as text, for an element or a quoted attribute.
std::string escaped(std::string_view text);

// Cells are text. The first row is the heading, and so is each row's first cell.
std::string table(const std::vector<Strings>& rows);

// Boxes that hide and show the lines of those numbers.
std::string legend(const Strings& names);

// A whole page, which runs no script and loads nothing. `body` is markup.
std::string page(const std::string& title, const std::string& body, size_t lines);

}  // namespace weft::report
