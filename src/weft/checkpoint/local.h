#pragma once

#include <optional>

#include "weft/checkpoint/reader.h"
#include "weft/checkpoint/writer.h"

// Checkpoints that each rank keeps for itself, under local_checkpoint_directory.
namespace weft {

// Empty if the run keeps none.
std::string local_checkpoint_directory(const Config& config, int rank);

// This rank's part of the newest one that is complete on every rank, if that is after `newer_than`.
std::optional<Checkpoint> newest_local_checkpoint(const std::string& directory,
                                                  const CheckpointContents& needed,
                                                  int64_t newer_than, Processes& processes);

}  // namespace weft
