#pragma once

#include "weft/checkpoint/opened.h"
#include "weft/config/support.h"

// What an adapter adds to a job's configuration.

namespace weft {

// The adapter that a job restores, if the job is to read it.
std::string adapter_to_read(const Config& config, Job job);

// A restored adapter gives what the lora keys leave open, and the shape of the embedding and the
// head. Throws if a key contradicts it. Those two are untied if a run is to train them apart.
void settle_adapter(Config& config, Job job, const OpenCheckpoints& opened);

// Throws if lora_input_adapters_path is set, for a job that is no server.
void refuse_adapter_folder(const Config& config);

}  // namespace weft
