// Changing bytes mostly breaks JSON's syntax, and so would seldom reach the code that reads it.
#include <random>

#include "fuzz/targets.h"
#include "weft/base/error.h"

namespace weft::testing {
namespace {

void collect_values(Json& value, std::vector<Json*>& found) {
  found.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& inner : value) collect_values(inner, found);
}

}  // namespace

std::string with_json_changed(std::string_view input, unsigned seed) {
  static const Json kAwkward = Json::parse(R"([null, true, 0, 1, -1, 2, 3, 255, 65536, 2147483647,
    2147483648, -2147483649, 4294967296, 4611686018427387904, 9223372036854775807,
    -9223372036854775808, 18446744073709551615, 0.5, 1e38, -1e308, "", "0", "..", "../x", "\u0000",
    [], [[]], [0], [-1, -1], [""], [null], {}, {"": null}])");
  Json document;
  try {
    document = parse_json(input);
  } catch (const Error&) {
    return "";
  }
  std::vector<Json*> values;
  collect_values(document, values);
  std::mt19937 random(seed);
  Json& chosen = *values[random() % values.size()];
  Json other =
      random() % 2 == 0 ? kAwkward[random() % kAwkward.size()] : *values[random() % values.size()];
  const unsigned way = random() % 3;
  if (way == 0 && chosen.is_structured() && !chosen.empty()) {
    chosen.erase(std::next(chosen.begin(), static_cast<int64_t>(random() % chosen.size())));
  } else if (way == 1 && chosen.is_array()) {
    chosen.push_back(std::move(other));
  } else {
    chosen = std::move(other);
  }
  return dump_json(document);
}

}  // namespace weft::testing
