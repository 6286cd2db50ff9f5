#pragma once

#include "weft/quant/quantized_matrix.h"

// Laying a device's part of a matrix out in words.
namespace weft {

// The whole's indices for each of the part's, with -1 for padding.
struct MatrixPart {
  std::vector<int64_t> depths;
  std::vector<int64_t> columns;
};

std::vector<uint32_t> pack(const PackedLayout& layout, const MatrixPart& part,
                           const MatrixForm& form, std::span<const float> values);
std::vector<uint32_t> pack(const PackedLayout& layout, const MatrixPart& part,
                           const QuantizedMatrix& matrix);

}  // namespace weft
