#pragma once

#include "weft/checkpoint/adapter.h"

// Stores that make their weights of other stores', as they are read.
namespace weft {

// The base's weights, with an adapter's whole weights in their place, and with its tables: a head
// that the base lacks is its embedding's copy, and rows past the vocabulary are left out. The
// result is `base` itself if that changes nothing. Throws if they do not fit.
std::shared_ptr<TensorStore> replaced_store(std::shared_ptr<TensorStore> base,
                                            const Adapter& adapter);

// The base's weights without their head.
std::shared_ptr<TensorStore> tied_store(std::shared_ptr<TensorStore> base);

// The base's weights, with the adapter added in as they are read. Throws if it does not fit them.
std::shared_ptr<TensorStore> merged_store(std::shared_ptr<TensorStore> base,
                                          const Adapter& adapter);

// What DoRA multiplies each of a weight's outputs by. Empty if it has no magnitudes.
std::vector<float> column_gains(std::shared_ptr<TensorStore> base, const Adapter& adapter,
                                const std::string& weight);

// The length of the weights of each output, of which there are `columns`. They are the last axes.
std::vector<float> column_norms(TensorStore& store, const NamedShape& weight, int64_t columns);

// One adapter that makes the stack's last model of its first. The stack has at least one.
Adapter composed_adapter(AdapterStack stack);

// The parameters of a run of DPO as they were at its start: its reference's copies of those that
// it trained, and the others as they are.
std::shared_ptr<TensorStore> reference_store(std::shared_ptr<TensorStore> run);

}  // namespace weft
