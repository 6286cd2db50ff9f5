#pragma once

#include "weft/checkpoint/formats/tensor_store.h"

namespace weft::testing {

inline std::vector<float> read_whole(TensorStore& store, const NamedShape& tensor) {
  return store.read_box(tensor.name, tensor.whole());
}

}  // namespace weft::testing
