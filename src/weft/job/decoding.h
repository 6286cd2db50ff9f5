#pragma once

#include "weft/checkpoint/adapter.h"
#include "weft/decode/loaded_model.h"
#include "weft/job/job_spec.h"

namespace weft {

// The weights at load_parameters_path, with any adapter added in. Throws if that is not set.
Checkpoint checkpoint_to_decode(const Config& config, const OpenCheckpoints& opened = {});
// The same, with what they were before each adapter.
AdapterStack stack_to_decode(const Config& config, const OpenCheckpoints& opened);

// Writes them to save_quantized_params_path, if that is set.
void save_quantized_weights(const JobSpec& spec);

// For one document at a time. The runtime then has the weights under the name "model".
Runner scoring_runner(const Config& config, const Checkpoint& checkpoint, Runtime& runtime);

inline constexpr int64_t kOfflineBatchSlots = 32;
// For generate(): per_device_batch_size for each device if that is set, and else enough to be fast.
int64_t offline_batch_slots(const Config& config);

ModelText model_text(const Config& config, const Checkpoint& checkpoint);

// Puts the job's model on the runtime, for so many requests at once.
std::unique_ptr<LoadedModel> load_model(const JobSpec& spec, Runtime& runtime,
                                        int64_t batch_slots = 1);
// The same for these weights, with adapters among which each request chooses.
std::unique_ptr<LoadedModel> load_model(const JobSpec& spec, Runtime& runtime,
                                        DecodeOptions options, const Checkpoint& checkpoint,
                                        ModelText text, std::span<const Adapter> adapters);

}  // namespace weft
