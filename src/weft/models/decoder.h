#pragma once

#include "weft/models/options.h"

namespace weft {

// One layer of multi-token prediction, to run without the rest of the model.
struct PredictionInputs {
  int64_t depth;  // From 1. The tokens are those that lie so many places after their positions.
  Tensor state;   // Of the depth before.
};

struct DecoderInputs {
  Tensor tokens;  // batch, length
  SegmentsAndPositions places;
  std::optional<KvCache> cache;
  RematPolicy remat;
  Dropout dropout;
  std::optional<ImageInputs> images;  // Without them, a vision tower is left out.
  NamedTensors weights;               // By buffer name, in place of those buffers.
  std::optional<PredictionInputs> prediction;
};

// The logits are dot(hidden, projection, kEmbed), under a soft cap if that is not 0. They are left
// to the caller, because a loss can do without holding them.
struct DecoderOutputs {
  Tensor hidden;
  Tensor projection;
  Variables variables;
  float soft_cap = 0;
  // From multi-token prediction, in place of `hidden`: for the token after the next, and so on.
  Tensors further;
  Tensor state;  // What `hidden` was before the last norm.

  // Of `hidden`, one of `further`, or a part of either.
  Tensor logits(const Tensor& of) const;
};

DecoderOutputs trace_decoder(const ModelOptions& options, const DecoderInputs& inputs);

// What the model declares, whatever its batch.
Variables variables_of(const ModelOptions& options, int64_t length = 1);
Parameters parameters_of(const ModelOptions& options);
// On rows of that length, since a layer may take a shorter way with fewer tokens.
ModelTraits traits_of(const ModelOptions& options, int64_t length);

}  // namespace weft
