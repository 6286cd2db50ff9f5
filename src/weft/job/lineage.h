#pragma once

#include "weft/checkpoint/opened.h"
#include "weft/config/load.h"
#include "weft/config/support.h"

// What weights keep of the model that they began as, beyond its model keys.
namespace weft {

// Offers a job the checkpoint's context length and stored types. `is_resumed` says that the job
// goes on with the run that saved it.
void inherit_lineage(const Checkpoint& checkpoint, Job job, bool is_resumed,
                     const OpenCheckpoints& opened, ConfigSources& sources);

// Whether max_target_length is only the context of the model or its base: no key or run chose it.
bool length_is_whole_context(const Config& config);

// Throws if Transformers would train the model with noise or a loss that Weft lacks, unless the
// keys say what to do instead.
void require_same_training(const Checkpoint& checkpoint, const Config& config);

}  // namespace weft
