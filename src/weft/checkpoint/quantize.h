#pragma once

#include <optional>

#include "weft/checkpoint/formats/tensor_store.h"

// Rounding trained weights to eight or four bits.
namespace weft {

// For a layer's weight of that shape, if it multiplies tokens.
std::optional<MatrixForm> matrix_form(const Shape& shape, const WeightUse& use);

// The format that a matrix gets when its model is wanted in another. Some stay wider.
NumberFormat format_for(const Parameter& parameter, NumberFormat wanted);

std::vector<float> matrix_values(TensorStore& store, const NamedShape& tensor,
                                 const MatrixForm& form, int64_t matrix);

// As the store has it, if that is of this kind, and otherwise rounded now. `moments`, if not empty,
// is the sum of x x^T over typical inputs; each rounding error is then made up for by later
// weights.
QuantizedMatrix quantized_matrix(TensorStore& store, const NamedShape& tensor,
                                 const StoredQuantization& kind, int64_t matrix,
                                 std::vector<float> moments = {});

}  // namespace weft
