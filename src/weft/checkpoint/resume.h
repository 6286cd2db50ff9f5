#pragma once

#include "weft/checkpoint/reader.h"
#include "weft/data/source.h"
#include "weft/tokenizer/tokenizer.h"

// What may change between a checkpoint and the job that goes on from it.
namespace weft {

// Throws unless the checkpoint is of a run of Weft's, and not of weights alone.
const Manifest& manifest_of_run(const Checkpoint& checkpoint);

// Moves the data to where the checkpoint's run stopped. Throws an Error with the differences, if
// the model, the optimizer, the tokenizer or the data changed.
void resume_data(const Checkpoint& checkpoint, const Config& config, BatchSource& data,
                 const std::optional<Tokenizer>& tokenizer);

// The same for load_full_state_path, with which the data, its order and the context may be new.
void carry_data_over(const Checkpoint& checkpoint, const Config& config, BatchSource& data,
                     const std::optional<Tokenizer>& tokenizer);

}  // namespace weft
