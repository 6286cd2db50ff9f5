#pragma once

#include <set>
#include <string>

#include "weft/graph/program.h"

// parameter_memory_host_offload, as a pass over a device's finished program.
namespace weft {

// The program with these buffers in the host's memory. It reads and writes them a layer at a time.
// A stack's buffer keeps its bytes, but has one axis for all of its layers.
Program with_host_buffers(const Program& program, const std::set<std::string>& on_host);

// The pieces of that. XLA can slice an array that lies on the host, or update a slice of it, but
// only once between the buffer and the transfer, hence the single axis.
inline constexpr Axis kStackedLayers{"stacked_layers"};

// The axes of `shape` that count layers.
Shape layer_axes_of(const Shape& shape);
// With kStackedLayers in their place, if it has any.
Shape with_stacked_layers(const Shape& shape);

// Each function takes `stored`, which gives the input on the host that replaces one of the program.

// The program's outputs, with each stack that is on the host made in a loop over its layers.
Tensors write_by_layer(const Program& program, const std::set<std::string>& on_host,
                       const TensorMap& stored);

// `outputs`, with each transfer to the device put off until a loop has picked one layer.
Tensors read_by_layer(const Tensors& outputs, const TensorMap& stored);

}  // namespace weft
