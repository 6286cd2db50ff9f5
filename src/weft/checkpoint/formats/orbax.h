#pragma once

#include "weft/checkpoint/formats/tensor_store.h"

namespace weft {

// The folder that holds the arrays, if `path` is that or a step's folder of an Orbax checkpoint.
std::optional<std::string> find_orbax_items(const std::string& path);

// It keeps up to `memory_bytes` of one array decoded, and the rest of it in a scratch file.
std::unique_ptr<TensorStore> open_orbax(const std::string& items, int64_t memory_bytes);

}  // namespace weft
