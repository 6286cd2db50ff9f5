#pragma once

#include "weft/io/json_fwd.h"

namespace weft {

// Null unless it is an object with that key.
const OrderedJson& member(const OrderedJson& object, const char* key);

// The part of `root` that the value of a $ref names, if any.
const OrderedJson* referenced_schema(const OrderedJson& root, const OrderedJson& reference);

}  // namespace weft
