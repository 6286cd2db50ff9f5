#pragma once

#include "weft/checkpoint/adapter.h"

// LoRA's adapters as Hugging Face's PEFT saves them.

namespace weft {

inline constexpr const char* kPeftConfigFile = "adapter_config.json";

// For a folder or an hf:// repository. One that is a whole model too counts as that.
bool is_peft_adapter(const std::string& path);
// The path of the model that it names.
std::string peft_base_of(const std::string& path);

// Throws an Error that names any kind of adapter other than plain LoRA. `base` may be null.
Adapter read_peft_adapter(const std::string& path, const ModelOptions& model,
                          const TensorStore* base);

// Returns the number of values. `base` may be null.
int64_t write_peft_adapter(const std::string& folder, const Adapter& adapter,
                           const ModelOptions& model, const Checkpoint* base);

}  // namespace weft
