#pragma once

#include <algorithm>
#include <cstdint>

namespace weft {

// How attention departs from the plain causal kind. A zero turns each off.
struct AttentionPattern {
  int64_t window = 0;  // A query sees this many positions, its own included.
  int64_t chunk = 0;   // A document is cut into chunks this long, and a query sees only its own.
  float soft_cap = 0;  // A score s becomes soft_cap * tanh(s / soft_cap).

  bool is_local() const { return window > 0 || chunk > 0; }

  // The first position that a query sees. It never falls as `position` rises.
  int64_t earliest(int64_t position) const {
    if (!is_local()) return INT32_MIN;
    return std::max(window > 0 ? position - window + 1 : 0,
                    chunk > 0 ? position / chunk * chunk : 0);
  }

  bool operator==(const AttentionPattern&) const = default;
};

// Where a device has only some of a row's queries or keys, or has them out of order.
struct RowSplit {
  int64_t row = 0;  // The whole row's length. 0 if the device has it all, in order.
  int64_t run = 0;  // Queries and keys both come in runs of this many consecutive tokens.

  bool operator==(const RowSplit&) const = default;
};

}  // namespace weft
