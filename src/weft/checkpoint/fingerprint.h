#pragma once

#include "weft/checkpoint/reader.h"
#include "weft/cluster/processes.h"

// Telling weights apart by their values, whatever their format, their mesh or their path.
namespace weft {

// Of every value of these tensors. It is saved, so it can never change. The ranks share the
// reading.
std::string checksum_of_tensors(TensorStore& store, const std::vector<NamedShape>& tensors,
                                Processes& processes);

// The parameters of a store's text model, or of its vision tower.
std::vector<NamedShape> weights_in(const TensorStore& store, bool of_vision = false);

// What an adapter records of its base. The vision tower counts if the adapter's model `sees`.
WeightsIdentity describe_base(const Checkpoint& checkpoint, bool sees = false,
                              Processes& processes = Processes::alone());

// Whether these are the weights, as far as was recorded of them.
bool is_base(const WeightsIdentity& base, const Checkpoint& checkpoint,
             Processes& processes = Processes::alone());

}  // namespace weft
