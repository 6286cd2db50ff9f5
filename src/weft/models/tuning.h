#pragma once

#include <map>
#include <memory>

#include "weft/nn/scope.h"

namespace weft {

// What a run changes of its model, and how. By default that is every weight.
struct Tuning {
  // Sets what is frozen, and each unit.
  void apply(Parameters& parameters) const;

  std::shared_ptr<const Adapters> adapters;  // If there are any, what they leave out is frozen.
  std::vector<NamePattern> trained;          // If there are any, so is whatever matches none.
  bool freezes_vision_encoder = false;
  bool keeps_reference = false;         // DPO's, which also takes a forward pass.
  std::map<std::string, double> units;  // By name, where not 1.

 private:
  std::vector<bool> trained_layers(const Parameter& parameter) const;
};

}  // namespace weft
