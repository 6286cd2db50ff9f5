#pragma once

#include "weft/checkpoint/formats/tensor_store.h"

namespace weft {

// The parameters of a run of DPO as they were at its start: its reference's copies of those that
// it trained, and the others as they are.
std::shared_ptr<TensorStore> reference_store(std::shared_ptr<TensorStore> run);

}  // namespace weft
