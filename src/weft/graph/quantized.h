#pragma once

#include "weft/graph/autodiff.h"
#include "weft/graph/node.h"

// Scaling and rounding to narrow formats, and the matmuls of quantized training.
namespace weft {

// A delayed matmul's ranges are those of its two operands, and of its result's gradient.
inline constexpr Dim kRangedTensors = Axis{"ranged_tensors"}(3);

// In their place, a matmul that is not delayed may have fixed bounds. They are of x and the
// weights; of the gradient and the weights, for x's gradient; and of the gradient and x.
inline constexpr Dim kBoundedOperands = Axis{"bounded_operands"}(6);

struct Quantized {
  Tensor codes;  // float32 values that the format holds.
  Tensor scale;  // codes * scale is near the original.
};

// With a scale for each vector along `axes`, which puts its largest element at the format's bound.
// `group` holds the other parts of those axes.
Quantized quantized(const Tensor& x, const Axes& axes, NumberFormat format,
                    const DeviceGroup& group = {}, bool by_powers_of_two = false);

// With a float format's precision and its own range. The gradient passes through unchanged.
Tensor rounded_straight_through(const Tensor& x, NumberFormat format);

Linearized linearize_quantized_dot(const op::QuantizedDot& op, const Tensors& operands);

}  // namespace weft
