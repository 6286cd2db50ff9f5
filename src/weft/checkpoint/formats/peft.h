#pragma once

#include "weft/checkpoint/adapter.h"

// LoRA's adapters as Hugging Face's PEFT saves them.

namespace weft {

class PeftConfig;

inline constexpr const char* kPeftConfigFile = "adapter_config.json";
// Beside it, since PEFT objects to fields that it does not know.
inline constexpr const char* kPeftBaseFile = "weft_base.json";

// For a folder or an hf:// repository. As in Transformers, one with a config.json too counts.
bool is_peft_adapter(const std::string& path);
// Whether such a folder is also the whole model that its adapter is for.
bool holds_its_base(const std::string& path);
// The model that it names, with its checksums if Weft wrote the adapter.
WeightsIdentity peft_base_of(const std::string& path);

// Throws an Error that names any field or tensor that Weft cannot honour. `base` may be null.
Adapter read_peft_adapter(const std::string& path, const ModelOptions& model,
                          const TensorStore* base);

// The adapter that PEFT would make of this adapter_model.safetensors, without its path and base.
// Throws if a tensor does not fit the model. `base` may be null.
Adapter read_peft_weights(const std::string& file, const PeftConfig& config,
                          const ModelOptions& model, const TensorStore* base);

// Returns the number of values. `base` may be null.
int64_t write_peft_adapter(const std::string& folder, Adapter adapter, const ModelOptions& model,
                           const Checkpoint* base);

}  // namespace weft
