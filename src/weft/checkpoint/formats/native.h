#pragma once

#include "weft/checkpoint/formats/tensor_store.h"

namespace weft {

// The tensors of one of Weft's checkpoints. A chunk is verified before any of it is given out.
std::unique_ptr<TensorStore> open_native(const std::string& folder, const Manifest& manifest);
// Those of a lone safetensors file, which has no checksums.
std::unique_ptr<TensorStore> open_bare(const std::string& path);

}  // namespace weft
