#pragma once

#include <span>

#include "weft/checkpoint/adapter.h"
#include "weft/nn/mixed_adapters.h"
#include "weft/runtime/weights.h"

// How the adapters that a runner mixes lie on its devices.
namespace weft {

// Whether each row of a batch can have its own adapter for this weight.
bool takes_mixed_adapters(const Parameter& weight);

// Their factors are bfloat16, unless the base's weights are float32. Throws if one changes a weight
// that cannot take it.
MixedAdapters declare_adapter_tables(std::span<const Adapter> adapters, const WeightLayout& base);

// Fills those of the tables that are among `buffers`.
void load_adapter_tables(std::span<const Adapter> adapters, const MixedAdapters& mixed,
                         const Weights& base, const Buffers& buffers);

}  // namespace weft
