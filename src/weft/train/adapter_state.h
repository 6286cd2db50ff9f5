#pragma once

#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/start.h"
#include "weft/train/learner.h"

// What a run with adapters starts from, and what it saves.

namespace weft {

// That of lora.lora_restore_path, if there is one. Throws if it is not `base`'s.
std::optional<Adapter> restored_adapter(const StartingPoint& point, const Learner& learner,
                                        const std::optional<Checkpoint>& base,
                                        Processes& processes);

// All of the learner's weights but the adapters' factors: the base's, or the adapter's whole ones.
Checkpoint weights_under(const std::optional<Adapter>& adapter, const Checkpoint& base,
                         const Learner& learner);

// The parameters that a run's checkpoints hold. With a base, those are what differs from it: what
// the run trains, and what came with the run that it resumes or the adapter that it restores.
std::vector<TensorSlot> slots_to_save(const Learner& learner, bool has_base,
                                      const std::optional<Manifest>& resumed,
                                      const std::optional<Adapter>& restored);

}  // namespace weft
