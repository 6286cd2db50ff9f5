#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/base/text.h"
#include "weft/metrics/history.h"

namespace weft::report {

// Any bytes as text, for an element or a quoted attribute.
std::string escaped(std::string_view text);

// Cells are text. The first row is the heading, and so is each row's first cell.
std::string table(const std::vector<Strings>& rows);

// Boxes that hide and show the lines of those numbers.
std::string legend(const Strings& names);

// A whole page, which runs no script and loads nothing. `body` is markup.
std::string page(const std::string& title, const std::string& body, size_t lines);

struct Line {
  std::string name;
  const Series* series;
  size_t colour;
};

// Such as "4.19M" or "3e-05".
std::string short_number(double value);

// A figure in SVG, or nothing if no line has a point. Where points outnumber its width, it shows
// their mean, and a band from the least to the greatest. `across` names the horizontal axis.
std::string chart(const std::string& title, const std::string& across,
                  const std::vector<Line>& lines, double scale = 1);

}  // namespace weft::report
