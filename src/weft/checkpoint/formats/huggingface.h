#pragma once

#include "weft/checkpoint/formats/tensor_store.h"

namespace weft {

// A folder or hf:// repository with a config.json. The weights are not fetched until they are read.
std::unique_ptr<TensorStore> open_huggingface(const std::string& folder);

}  // namespace weft
