#pragma once

#include "weft/io/json_fwd.h"

namespace weft {

// llguidance merges the parts of an allOf, and an applicator with its siblings, by copying them.
// That can grow exponentially, and it has no limit on the memory. So this bounds the copies for a
// checked schema, and throws if they are too many.
void require_affordable_merges(const OrderedJson& schema);

}  // namespace weft
