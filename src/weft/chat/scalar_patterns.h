#pragma once

#include "weft/chat/lark_writer.h"
#include "weft/chat/schema_types.h"

namespace weft::reply {

// Throws, naming the first of these keywords that the schema has.
void refuse_keywords(const OrderedJson& schema, const Strings& keywords);

// Patterns for the values of a schema's parts as templates write them outside JSON: a string with
// no quotes or escapes, and the others as in JSON or Python.
class ScalarPatterns {
 public:
  ScalarPatterns(LarkWriter& lark, SchemaTypes& types) : lark_(lark), types_(types) {}

  // Of one type, in a part of an enforceable_schema(). Empty if it allows none of that type.
  std::string of(const OrderedJson& schema, JsonTypes type);
  // The strings that a parser would take for a value of one of these types.
  static std::string lookalikes(JsonTypes types);

 private:
  Strings conditions_of(const OrderedJson& schema, JsonTypes type);

  LarkWriter& lark_;
  SchemaTypes& types_;
  std::map<std::pair<const OrderedJson*, JsonTypes>, std::string> known_;
};

}  // namespace weft::reply
