#pragma once

#include "weft/nn/sequence.h"

namespace weft {

// Mixture of block attention: a query sees its own block of its document, and the earlier blocks
// whose mean keys it scores highest.
struct MobaOptions {
  int64_t block = 0;  // 0 turns it off.
  int64_t picks = 0;  // With its own.

  bool operator==(const MobaOptions&) const = default;
};

// Gives the queries and keys one more feature for each block, whose products hide what is not
// picked. So any attention kernel can do the rest.
void hide_unpicked_blocks(const Scope& scope, Tensor& query, Tensor& key, const Sequence& sequence,
                          const MobaOptions& options);

}  // namespace weft
