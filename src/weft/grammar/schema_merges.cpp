#include "weft/grammar/schema_merges.h"

#include <map>

#include "weft/base/error.h"
#include "weft/grammar/schema_parts.h"
#include "weft/io/json.h"

namespace weft {
namespace {

constexpr double kMostCopies = 100'000;

// Sizes are in subschemas, with each $ref written out.
class MergeCounter {
 public:
  explicit MergeCounter(const OrderedJson& root) : root_(root) {}

  double size_of(const OrderedJson& schema) {
    if (!schema.is_object()) return 1;
    double own = 0;
    std::vector<double> parts;
    for (const auto& [name, value] : schema.items()) {
      if (name == "$ref") {
        parts.push_back(size_of_definition(value));
      } else if (name == "allOf") {
        for (const OrderedJson& part : value) parts.push_back(size_of(part));
      } else if (name == "anyOf" || name == "oneOf") {
        parts.push_back(sum_of(value));
      } else if (name == "enum" || name == "const") {
        parts.push_back(size_of_value(value));
      } else if (name != "$defs") {
        own += size_of_keyword(name, value);
      }
    }
    if (own > 0) parts.push_back(1 + own);
    double size = 1;
    for (const double part : parts) size *= std::max(1.0, part);
    if (parts.size() > 1 && (copies_ += size) > kMostCopies)
      fail(
          "it is too large once each allOf, and each $ref, anyOf or enum that has other keywords "
          "beside it, is merged; write those parts out as one");
    return size;
  }

 private:
  static constexpr double kSubschemaBytes = 256;

  static double size_of_value(const OrderedJson& value) {
    if (value.is_string())
      return 1 + static_cast<double>(value.get_ref<const std::string&>().size()) / kSubschemaBytes;
    if (!value.is_structured()) return 1;
    double size = 1;
    for (const auto& [name, part] : value.items())
      size += size_of_value(part) + static_cast<double>(name.size()) / kSubschemaBytes;
    return size;
  }

  double size_of_keyword(const std::string& name, const OrderedJson& value) {
    if (name == "properties" || name == "patternProperties" || name == "prefixItems")
      return sum_of(value);
    if (name == "items" || name == "additionalProperties") return size_of(value);
    return size_of_value(value) / 16;  // A bound or a name is a small part of a subschema.
  }

  double sum_of(const OrderedJson& schemas) {
    double size = 0;
    for (const auto& [name, part] : schemas.items())
      size += size_of(part) + static_cast<double>(name.size()) / kSubschemaBytes;
    return size;
  }

  // Within itself, a definition stays a reference.
  double size_of_definition(const std::string& reference) {
    const auto [entry, is_new] = sizes_.emplace(reference, 1);
    if (is_new) entry->second = size_of(*referenced_schema(root_, reference));
    return entry->second;
  }

  const OrderedJson& root_;
  std::map<std::string, double> sizes_;
  double copies_ = 0;
};

}  // namespace

void require_affordable_merges(const OrderedJson& schema) { MergeCounter(schema).size_of(schema); }

}  // namespace weft
