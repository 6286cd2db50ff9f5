#pragma once

#include <cstdint>

#include "weft/base/function_ref.h"

namespace weft {

// Those that this process may run on, up to its container's quota.
int usable_cores();

// Calls work(0), work(1), ... on up to so many threads. Rethrows the failure with the lowest index,
// so that a message does not depend on timing.
void for_each_on_threads(int64_t count, int threads, FunctionRef<void(int64_t)> work);

}  // namespace weft
