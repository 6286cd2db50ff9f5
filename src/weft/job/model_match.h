#pragma once

#include "weft/checkpoint/reader.h"
#include "weft/config/config.h"

// Whether a job's keys make the model that a checkpoint's weights belong to.
namespace weft {

// Llama 3.3's preset once lacked its RoPE scaling, as MaxText's does. Weights that were trained or
// exported so keep that. `saved` is their keys, as JSON.
void keep_unscaled_rope(const std::map<std::string, std::string>& saved, Config& config);

// Throws an Error with the differences, if a preset makes another model. A key that the user gave
// is meant, and gets a warning.
void require_same_model(const Checkpoint& checkpoint, Config& config);

// Throws if the keys would quietly make another model of a Hugging Face folder's weights.
void require_suitable_import(const Checkpoint& checkpoint, const Config& config);

// Throws if tokenizer_path gives other ids than the checkpoint's own tokenizer, unless
// override_tokenizer says that this is meant.
void require_own_tokenizer(const Checkpoint& checkpoint, const Config& config);

}  // namespace weft
