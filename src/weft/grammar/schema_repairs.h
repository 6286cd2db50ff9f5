#pragma once

#include "weft/io/json_fwd.h"

namespace weft {

// Restates one checked subschema's numbers and dates where llguidance would let an invalid value
// through, or keep a valid one out. What it adds goes at the end of allOf.
void repair_subschema(OrderedJson& schema);
// Otherwise llguidance may read this number as its neighbour.
bool is_read_exactly(double number);

}  // namespace weft
