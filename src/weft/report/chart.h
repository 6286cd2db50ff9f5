#pragma once

#include <string>
#include <vector>

#include "weft/metrics/history.h"

namespace weft::report {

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
