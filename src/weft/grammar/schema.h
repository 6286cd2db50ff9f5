#pragma once

#include <string>

#include "weft/io/json_fwd.h"

namespace weft {

// The same schema in the terms that llguidance enforces exactly, without annotations, and with each
// $ref as "#/$defs/NUMBER". Throws, naming the keyword and its place, for any that would not be
// enforced, and for a schema that passes the limits.
OrderedJson enforceable_schema(const OrderedJson& schema);

// The right side of a Lark rule for its instances. They may have a space, or a line break and an
// indent, between any two of JSON's tokens.
std::string json_rule(const OrderedJson& schema);

}  // namespace weft
