#pragma once

#include "weft/checkpoint/adapter.h"

namespace weft {

// The base's weights, with the adapter added in as they are read. Throws if it does not fit them.
std::shared_ptr<TensorStore> merged_store(std::shared_ptr<TensorStore> base,
                                          const Adapter& adapter);

}  // namespace weft
