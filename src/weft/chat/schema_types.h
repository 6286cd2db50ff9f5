#pragma once

#include <map>

#include "weft/grammar/schema_parts.h"

namespace weft::reply {

// A set of JSON's types.
using JsonTypes = unsigned;
inline constexpr JsonTypes kStrings = 1, kNumbers = 2, kBooleans = 4, kNulls = 8, kArrays = 16,
                           kObjects = 32, kAllTypes = 63;

JsonTypes type_of(const OrderedJson& value);

// Finds the types that the parts of one JSON schema allow. The schema need not be valid, and it
// must outlive this.
class SchemaTypes {
 public:
  explicit SchemaTypes(const OrderedJson& root) : root_(root) {}

  // Other keywords may still rule out every value of one of these.
  JsonTypes of(const OrderedJson& schema, int depth = 0);
  // What its $ref or an allOf of one schema stands for; or null.
  const OrderedJson* alias_of(const OrderedJson& schema) const;
  // The root, past any aliases.
  const OrderedJson& resolved_root() const;

 private:
  const OrderedJson* target_of(const OrderedJson& schema) const;

  const OrderedJson& root_;
  std::map<const OrderedJson*, JsonTypes> known_;
};

}  // namespace weft::reply
