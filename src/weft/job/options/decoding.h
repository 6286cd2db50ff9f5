#pragma once

#include "weft/config/config.h"
#include "weft/decode/options.h"

namespace weft {

// Why no job can run the model with a KV cache, as messages.
Strings decoding_obstacles(const Config& config);

// Throws the first of those.
DecodingLayoutOptions decoding_layout_options(const Config& config, const Target& target = {});
RunnerOptions runner_options(const Config& config, int64_t batch_slots = 1);
// How many requests a server runs at once.
int64_t served_batch_slots(const Config& config);
Sampling sampling_options(const Config& config);
RequestOptions request_options(const Config& config);
SpeculationOptions speculation_options(const Config& config);
DecodeOptions decode_options(const Config& config, const Target& target = {});

}  // namespace weft
