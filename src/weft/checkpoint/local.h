#pragma once

#include <optional>

#include "weft/checkpoint/reader.h"
#include "weft/checkpoint/writer.h"

// Checkpoints that each rank keeps for itself, under local_checkpoint_directory.
namespace weft {

// Empty if the run keeps none. Runs of one name in different output directories get different ones.
std::string local_checkpoint_directory(const Config& config, int rank);
// Records that it is the configured run's.
void adopt_local_directory(const std::string& directory, const Config& config);

// The newest that any rank of the run has left on this machine.
std::optional<Manifest> newest_local_manifest(const Config& config);

// This rank's part of the newest one that is complete on every rank, if that is after `newer_than`.
std::optional<Checkpoint> newest_local_checkpoint(const std::string& directory,
                                                  const CheckpointContents& needed,
                                                  int64_t newer_than, Processes& processes);

}  // namespace weft
