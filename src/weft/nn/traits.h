#pragma once

#include "weft/graph/tensor.h"

namespace weft {

// What a model's layers ask of whoever runs it. They declare it as they are traced.
struct ModelTraits {
  // A layer finds tokens by their index in the row, so context parallelism must not reorder them.
  bool needs_token_order = false;
  // A layer keeps state outside the KV cache's pages, so requests cannot share a prefix.
  bool is_recurrent = false;
};

// Whether reordering a row's tokens could do more to `output` than reorder it alike. It looks at
// the nodes from `first_node` on, and says yes when in doubt. A KV cache is always in order.
bool depends_on_token_order(const Tensor& output, int64_t first_node, bool has_cache);

}  // namespace weft
