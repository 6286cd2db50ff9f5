#pragma once

#include "weft/models/options.h"

namespace weft {

// One layer of a family, from the residual stream to the next.
using Block = Tensor(const Scope& scope, const Tensor& x, const Sequence& sequence,
                     const ModelOptions& options);

Block llama_block;       // decoder_block=llama2 and mistral
Block parallel_block;    // default
Block simple_block;      // simple
Block simple_mlp_block;  // simple_mlp

}  // namespace weft
