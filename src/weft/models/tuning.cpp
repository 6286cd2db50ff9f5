#include "weft/models/tuning.h"

#include "weft/models/vision.h"
#include "weft/nn/adapters.h"

namespace weft {

std::vector<bool> Tuning::trained_layers(const Parameter& parameter) const {
  const bool is_open = !(freezes_vision_encoder && is_of_vision_encoder(parameter.name));
  std::vector<bool> layers;
  for (int64_t layer = 0; layer < parameter.layers.elements(); ++layer)
    layers.push_back(is_open && (!adapters || adapters->trains(parameter, layer)));
  std::vector<bool> is_listed(layers.size(), trained.empty());
  for (const NamePattern& pattern : trained)
    std::transform(is_listed.begin(), is_listed.end(), pattern.matches(parameter).begin(),
                   is_listed.begin(), std::logical_or());
  std::transform(layers.begin(), layers.end(), is_listed.begin(), layers.begin(),
                 std::logical_and());
  return layers;
}

void Tuning::apply(Parameters& parameters) const {
  for (Parameter& parameter : parameters) {
    if (units.contains(parameter.name)) parameter.unit = units.at(parameter.name);
    if (parameter.is_adapter()) parameter.initializer.scale *= parameter.unit;
    std::vector<bool> frozen = trained_layers(parameter);
    frozen.flip();
    if (any_of(frozen) && !parameter.is_history()) parameter.frozen_layers = std::move(frozen);
  }
}

}  // namespace weft
