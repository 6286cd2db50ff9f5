#pragma once

#include <array>

#include "weft/base/setting.h"
#include "weft/checkpoint/opened.h"
#include "weft/cluster/processes.h"
#include "weft/models/options.h"

// What a run began from, and whether the keys of a later job still name that.
namespace weft {

inline constexpr const char* kWeightsKey = "load_parameters_path";
inline constexpr const char* kFullStateKey = "load_full_state_path";
inline constexpr const char* kAdapterKey = "lora.lora_restore_path";
inline constexpr std::array<const char*, 3> kStartKeys = {kWeightsKey, kFullStateKey, kAdapterKey};

// The checkpoints that a run may start from.
struct StartingPoint {
  // The path that one of kStartKeys gives.
  const Setting<std::string>& named_by(std::string_view key) const {
    return key == kWeightsKey ? weights : key == kFullStateKey ? full_state : adapter;
  }

  OpenCheckpoints opened;
  std::string checkpoint_dir;
  std::optional<Checkpoint> own;    // The newest there, if the run saves.
  std::optional<Manifest> resumed;  // Of that, or else of a local one, or else of `full_state`.
  // Each is empty if it has no effect.
  Setting<std::string> weights;
  Setting<std::string> full_state;
  Setting<std::string> adapter;
  ModelOptions model;  // That an adapter must fit.
};

// The value of one of those keys, for the job that saved a checkpoint.
std::string saved_start_path(const Manifest& manifest, const std::string& key);

// Whether the path is the folder of the run that saves in `checkpoint_dir`, or one of its
// checkpoints.
bool names_own_run(const std::string& checkpoint_dir, const std::string& path);

// If `path` is a run's folder that has a checkpoint of the same step as `recorded`, that one.
std::string at_recorded_step(const std::string& path, const std::string& recorded);

// Of the weights at `path`, as the key loads them. Every rank calls it.
WeightsIdentity identify_start(const StartingPoint& point, const std::string& key,
                               const std::string& path, Processes& processes);

// For a run that resumes `saved`: gives `next` the run's start, at its present path. Throws if a
// key names other weights. Every rank calls it.
void keep_start(const Checkpoint& saved, const StartingPoint& point, Processes& processes,
                Manifest& next);

}  // namespace weft
