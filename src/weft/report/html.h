#pragma once

#include <optional>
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
  bool is_dashed = false;
};

enum class LogScale {
  kNever,
  kOffered,       // A box switches to it, if the values span a factor of two.
  kForWideRange,  // That box starts checked if they span a factor of a hundred.
};

struct ChartOptions {
  double scale = 1;  // Multiplies each value.
  LogScale log_scale = LogScale::kNever;
  bool marks_lowest = false;  // Of each line.
  std::string_view note;      // Follows the title.
};

// The place of the first of its lowest finite values.
std::optional<size_t> lowest_point(const Series& series);

// Such as "4.19M" or "3e-05".
std::string short_number(double value);

// A figure in SVG, or nothing if no line has a point. Where points outnumber its width, it shows
// their mean, and a band from the least to the greatest. `across` names the horizontal axis.
std::string chart(const std::string& title, const std::string& across,
                  const std::vector<Line>& lines, const ChartOptions& options = {});

}  // namespace weft::report
