#pragma once

#include "weft/backend/devices.h"
#include "weft/checkpoint/manifest.h"
#include "weft/config/config.h"
#include "weft/train/training_plan.h"

// What a run settles in its configuration once it knows its devices.
namespace weft {

// The bound on a row's documents that cuDNN gets when max_segments_per_seq leaves it open.
inline constexpr int64_t kChosenMaxDocuments = 32;

// Whether training's attention would be cuDNN's on packed rows, and lacks such a bound.
bool needs_document_bound(const Config& config, const std::optional<xla::DeviceTraits>& devices);

// Gives the packer a bound on a row's documents if attention `needs_bound` and there is none. A run
// that resumes keeps packing as it did, on any back end.
void settle_document_bound(Config& config, bool needs_bound,
                           const std::optional<Manifest>& resumed);

// compiled_trainstep_file, or empty. Throws if the run cannot have one.
std::string train_step_path(const Config& config);

// Writes that file.
void save_train_step(const Config& config, const TrainingPlan& plan);

// Reads it, and takes its remat policy if the run leaves that open.
Precompiled load_train_step(Config& config);

}  // namespace weft
