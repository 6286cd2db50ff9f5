#pragma once

#include "weft/nn/router.h"

namespace weft {

struct MixtureOptions {
  RouterOptions router;
  int64_t width = 0;  // Of an expert.
  ExpertUnit unit;
  bool has_bias = false;
  bool weighs_inputs = false;  // Rather than the experts' outputs.
  bool shards_experts_on_fsdp = false;
  bool rounds_to_fp8 = true;  // If the dense layers do.

  bool operator==(const MixtureOptions&) const = default;
};

// An MLP for each expert, of which a router chooses a few for each token.
Tensor mixture_of_experts(const Scope& scope, const Tensor& x, const Sequence& sequence,
                          const MixtureOptions& options);

}  // namespace weft
