#include "weft/grammar/schema_repairs.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "weft/io/json.h"

namespace weft {
namespace {

constexpr int kMostDecimals = 9;  // Of a bound or a step that gets shorter spellings.

// llguidance's own formats let through the 29th of any February, and a leap second at any time.
std::string calendar_pattern(const std::string& format) {
  const std::string date =
      "(?:(?:[1-9]...|0[1-9]..|00[1-9].|000[1-9])-(?:0[13-9]-..|1.-..|02-(?:[01].|2[0-8]))|"
      "(?:..(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)";
  if (format == "date") return "^" + date;
  if (format == "date-time") return "^" + date + "T..:..:[0-5][^z]*$";
  return format == "time" ? "^..:..:[0-5][^z]*$" : "";
}

// The digits after the point, in the shortest decimal that reads back as this number.
std::string decimals_of(double number) {
  std::array<char, 400> text = {};
  char* end = std::to_chars(text.begin(), text.end(), number, std::chars_format::fixed).ptr;
  char* point = std::find(text.begin(), end, '.');
  return {point == end ? end : point + 1, end};
}

// A number that is read exactly, and lies just on one side of this one.
double just_beyond(double number, double direction) {
  constexpr double kLeastStep = 1e-22;
  const double step =
      std::clamp(std::pow(10, std::floor(std::log10(std::abs(number))) - 14), kLeastStep, 1.0);
  const auto decimals = static_cast<int>(std::lround(-std::log10(step)));
  return parse_json(fmt::format("{:.{}f}", number + direction * step, decimals));
}

void add_alternatives(OrderedJson& schema, const char* keyword, const char* other_keyword,
                      const std::vector<double>& others) {
  if (others.empty()) return;
  OrderedJson alternatives = OrderedJson::array({{{keyword, schema[keyword]}}});
  for (const double other : others) alternatives.push_back({{other_keyword, other}});
  schema.erase(keyword);
  schema["allOf"].push_back({{"anyOf", std::move(alternatives)}});
}

// Under a maximum of 8.75, llguidance has 8.70 but not 8.7.
void allow_truncations(OrderedJson& schema, const char* keyword, const char* inclusive,
                       double sign) {
  const double bound = schema.value(keyword, 0.0);
  const std::string decimals = decimals_of(bound);
  if (bound * sign <= 0 || decimals.size() > kMostDecimals) return;
  std::vector<double> truncations;
  for (size_t count = 1; count < decimals.size(); ++count) {
    const std::string whole = std::to_string(static_cast<int64_t>(std::abs(bound)));
    truncations.push_back(sign * parse_json(whole + '.' + decimals.substr(0, count)).get<double>());
  }
  add_alternatives(schema, keyword, inclusive, truncations);
}

// `sign` is 1 for the upper bounds, and -1 for the lower.
void repair_bounds(OrderedJson& schema, const char* inclusive, const char* exclusive, double sign) {
  if (const OrderedJson flag = schema.value(exclusive, OrderedJson()); flag.is_boolean()) {
    schema.erase(exclusive);
    if (flag == true && schema.contains(inclusive))
      schema[exclusive] = OrderedJson(schema[inclusive]);
  }
  if (!is_read_exactly(schema.value(inclusive, 0.0)))
    schema[inclusive] = just_beyond(schema[inclusive], -sign);
  // Between an excluded 3 and 3.5, llguidance has 3. So the bound becomes the next number.
  if (const double bound = schema.value(exclusive, sign);
      bound * sign <= 0 || !is_read_exactly(bound)) {
    const double next = just_beyond(bound, -sign);
    schema.erase(exclusive);
    schema[inclusive] = sign * std::min(sign * next, sign * schema.value(inclusive, next));
  }
  for (const char* keyword : {inclusive, exclusive})
    allow_truncations(schema, keyword, inclusive, sign);
}

// Among the multiples of 0.25, llguidance has 0.50 but not 0.5.
void repair_multiples(OrderedJson& schema) {
  const double step = schema.value("multipleOf", 1.0);
  const auto decimals = static_cast<int>(decimals_of(step).size());
  if (decimals > kMostDecimals || step > 1e6) return;
  const double scale = std::pow(10, decimals);
  const int64_t units = std::llround(step * scale);
  std::vector<double> coarser;
  for (int64_t unit = 10; units > 1 && static_cast<double>(unit) < scale; unit *= 10)
    coarser.push_back(static_cast<double>(std::lcm(units, unit)) / scale);
  add_alternatives(schema, "multipleOf", "multipleOf", coarser);
}

}  // namespace

bool is_read_exactly(double number) {
  constexpr size_t kMostPlaces = 22;
  const size_t places = decimals_of(number).size();
  return places == 0 || (places <= kMostPlaces && std::abs(number) * std::pow(10, places) < 1e15);
}

void repair_subschema(OrderedJson& schema) {
  repair_bounds(schema, "minimum", "exclusiveMinimum", -1);
  repair_bounds(schema, "maximum", "exclusiveMaximum", 1);
  repair_multiples(schema);
  if (const std::string pattern = calendar_pattern(schema.value("format", "")); !pattern.empty())
    schema["allOf"].push_back({{"pattern", pattern}});
}

}  // namespace weft
