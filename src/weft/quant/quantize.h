#pragma once

#include <optional>

#include "weft/nn/parameters.h"
#include "weft/quant/quantized_matrix.h"

// Rounding trained weights to eight or four bits.
namespace weft {

// For a layer's weight of that shape, if it multiplies tokens.
std::optional<MatrixForm> matrix_form(const Shape& shape, const WeightUse& use);

// The format that a matrix gets when its model is wanted in another. Some stay wider.
NumberFormat format_for(const Parameter& parameter, NumberFormat wanted);

// Rounds one matrix of the tensor `name`. `moments`, if not empty, is the sum of x x^T over typical
// inputs, which GPTQ then uses.
QuantizedMatrix quantize(const std::string& name, const StoredQuantization& kind,
                         std::span<const float> values, std::vector<float> moments = {});

}  // namespace weft
