#include "weft/checkpoint/formats/huggingface_layout.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/models/decoder.h"

namespace weft {
namespace {

// Widens all but the first of some axes to the whole, and gives the range that they then cover.
std::pair<int64_t, int64_t> flatten(Box& box, const std::vector<int64_t>& shape, size_t first,
                                    size_t end) {
  int64_t inner = 1;
  for (size_t axis = first + 1; axis < end; ++axis) {
    box.origin[axis] = 0;
    inner *= box.shape[axis] = shape[axis];
  }
  return {box.origin[first] * inner, box.shape[first] * inner};
}

std::string for_layer(std::string name, int64_t layer) {
  const size_t star = name.find('*');
  return star == std::string::npos ? name : name.replace(star, 1, std::to_string(layer));
}

}  // namespace

TensorLayouts::TensorLayouts(TensorPair pair, std::vector<int64_t> shape, bool pairs_neighbours)
    : pair_(std::move(pair)),
      ours_{pair_.name, std::move(shape)},
      theirs_{pair_.their_name},
      reorders_features_(pair_.is_rotated && pairs_neighbours) {
  theirs_.shape = cover(ours_.whole()).second.shape;
}

std::pair<Box, Box> TensorLayouts::cover(Box box) const {
  if (pair_.input_axes == 0) return {box, box};
  const auto [first_input, inputs] = flatten(box, ours_.shape, 0, pair_.input_axes);
  const auto [first_output, outputs] =
      flatten(box, ours_.shape, pair_.input_axes, ours_.shape.size());
  return {box, {{first_output, first_input}, {outputs, inputs}}};
}

// Transformers pairs feature i with i + half.
template <typename Copy>
void TensorLayouts::for_each_element(const Box& their_box, const Copy& copy) const {
  constexpr int64_t kTile = 16;
  if (pair_.input_axes == 0) {
    for (int64_t at = 0, count = their_box.elements(); at < count; ++at) copy(at, at);
    return;
  }
  const int64_t outputs = their_box.shape[0];
  const int64_t inputs = their_box.shape[1];
  const int64_t features = ours_.shape.back();
  std::vector<int64_t> rows(outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    const int64_t feature = output % features;
    rows[output] =
        reorders_features_ ? output - feature + feature / 2 + feature % 2 * (features / 2) : output;
  }
  for (int64_t first = 0; first < inputs; first += kTile) {
    for (int64_t tile = 0; tile < outputs; tile += kTile) {
      for (int64_t input = first; input < std::min(inputs, first + kTile); ++input) {
        for (int64_t output = tile; output < std::min(outputs, tile + kTile); ++output)
          copy(input * outputs + output, rows[output] * inputs + input);
      }
    }
  }
}

void TensorLayouts::to_ours(const Box& their_box, std::span<const float> theirs,
                            std::span<float> ours) const {
  for_each_element(their_box, [&](int64_t our_place, int64_t their_place) {
    ours[our_place] = static_cast<float>(theirs[their_place] * pair_.scale);
  });
}

void TensorLayouts::to_theirs(const Box& their_box, std::span<const float> ours,
                              std::span<float> theirs) const {
  for_each_element(their_box, [&, scale = 1 / pair_.scale](int64_t our_place, int64_t their_place) {
    theirs[their_place] = static_cast<float>(ours[our_place] * scale);
  });
}

std::map<std::string, TensorLayouts> huggingface_layouts(const ModelOptions& options) {
  const std::vector<TensorPair> pairs = huggingface_family(options.block).tensors(options);
  std::map<std::string, TensorLayouts> layouts;
  for (const Parameter& parameter : parameters_of(options)) {
    const auto found = std::ranges::find(pairs, parameter.name, &TensorPair::name);
    if (found == pairs.end()) fail("Transformers has no place for {}", parameter.name);
    for (int64_t index = 0; index < parameter.layers.elements(); ++index) {
      TensorPair pair = *found;
      pair.name = parameter.layer_name(index);
      pair.their_name = for_layer(pair.their_name, parameter.first_layer + index);
      layouts.try_emplace(pair.name, pair, parameter.layer_shape().sizes(),
                          options.rope.interleaved);
    }
  }
  return layouts;
}

}  // namespace weft
