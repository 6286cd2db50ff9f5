#pragma once

#include <optional>

#include "weft/checkpoint/opened.h"
#include "weft/checkpoint/writer.h"

// Checkpoints that each rank keeps for itself, under local_checkpoint_directory.
namespace weft {

struct LocalCheckpoints {
  // Runs of one name in different output directories get different ones.
  std::string directory_of(int rank, const OpenCheckpoints& opened) const;
  // Records that a directory is this run's.
  void adopt(const std::string& directory) const;
  // The newest that any rank of the run has left on this machine.
  std::optional<Manifest> newest_manifest(const OpenCheckpoints& opened) const;

  std::string root;
  std::string output_directory;
  std::string run_name;
};

// This rank's part of the newest one that is complete on every rank, if that is after `newer_than`.
std::optional<Checkpoint> newest_local_checkpoint(const std::string& directory,
                                                  const CheckpointContents& needed,
                                                  int64_t newer_than, Processes& processes,
                                                  const OpenCheckpoints& opened);

}  // namespace weft
