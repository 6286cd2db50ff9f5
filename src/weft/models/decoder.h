#pragma once

#include "weft/models/options.h"

namespace weft {

struct DecoderInputs {
  Tensor tokens;  // batch, length
  TokenPlaces places;
  std::optional<KvCache> cache;
  RematPolicy remat;
  Dropout dropout;
};

// The logits are dot(hidden, projection, kEmbed). They are left to the caller, because a loss can
// do without holding them.
struct DecoderOutputs {
  Tensor hidden;
  Tensor projection;
  Variables variables;
};

DecoderOutputs trace_decoder(const ModelOptions& options, const DecoderInputs& inputs);

Parameters parameters_of(const ModelOptions& options);

}  // namespace weft
