#pragma once

#include "weft/models/options.h"

// Parts of a layer that several families share.
namespace weft {

// The routed experts, as "MoeBlock_0", plus the shared ones.
Tensor routed_and_shared(const Scope& scope, const Tensor& x, const Sequence& sequence,
                         const ModelOptions& model);

}  // namespace weft
