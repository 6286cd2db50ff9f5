#pragma once

#include <array>

#include "weft/checkpoint/reader.h"
#include "weft/cluster/processes.h"

// What a run began from, and whether the keys of a later job still name that.
namespace weft {

inline constexpr const char* kWeightsKey = "load_parameters_path";
inline constexpr const char* kFullStateKey = "load_full_state_path";
inline constexpr const char* kAdapterKey = "lora.lora_restore_path";
inline constexpr std::array<const char*, 3> kStartKeys = {kWeightsKey, kFullStateKey, kAdapterKey};

// The value of one of those keys, if it has any effect.
std::string start_path(const Config& config, const std::string& key);
// The same, for the job that saved a checkpoint.
std::string saved_start_path(const Manifest& manifest, const std::string& key);

// Whether the path is the configured run's own folder, or one of its checkpoints.
bool names_own_run(const Config& config, const std::string& path);

// If `path` is a run's folder that has a checkpoint of the same step as `recorded`, that one.
std::string at_recorded_step(const std::string& path, const std::string& recorded);

// Of the weights at `path`, as the key loads them. Every rank calls it.
WeightsIdentity identify_start(const Config& config, const std::string& key,
                               const std::string& path, Processes& processes);

// For a run that resumes `saved`: gives `next` the run's start, at its present path. Throws if a
// key names other weights. Every rank calls it.
void keep_start(const Checkpoint& saved, const Config& config, Processes& processes,
                Manifest& next);

}  // namespace weft
