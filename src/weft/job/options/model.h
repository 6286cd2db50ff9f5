#pragma once

#include "weft/config/config.h"
#include "weft/graph/target.h"
#include "weft/models/options.h"

namespace weft {

// The type that a key such as `dtype` names, or float32 for a target without bfloat16.
DType dtype_of(const Config& config, const std::string& key, const Target& target);

// What `quantization` does to the matmuls of training.
std::optional<MatmulRounding> matmul_rounding(const Config& config);

// Throws an Error that names the keys of a model that cannot be built.
ModelOptions model_options(const Config& config, const Target& target = {});
// The same with its tuning, which only training needs. Throws if a pattern matches nothing, or the
// keys leave nothing to train.
ModelOptions tuned_model_options(const Config& config, const Target& target = {});

// Throws if a key matches nothing.
Adapters configured_adapters(const Config& config, const ModelOptions& model);

// As in models/hf/huggingface.h.
Json huggingface_config(const Config& config, const std::string& model_type = "");

// Throws if a row would be longer than the model's learned positions.
void check_length(const Config& config);

// Throws if the user set a key of the model that its family does not read; for a key of training,
// it warns.
void check_keys_are_used(Config& config);

// Fills in num_parameters and per_device_tflops, if Weft can build the model.
void derive_accounting(Config& config);

}  // namespace weft
