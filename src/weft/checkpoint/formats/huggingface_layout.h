#pragma once

#include "weft/checkpoint/formats/tensor_store.h"
#include "weft/models/huggingface.h"

namespace weft {

inline constexpr const char* kModelConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

// One tensor in its two layouts.
class TensorLayouts {
 public:
  TensorLayouts(TensorPair pair, std::vector<int64_t> shape, bool pairs_neighbours);

  const NamedShape& ours() const { return ours_; }
  const NamedShape& theirs() const { return theirs_; }

  // The smallest box around `box` that is a box in their layout too, and that one.
  std::pair<Box, Box> cover(Box box) const;
  // Their rows are counted by this axis of ours, in groups.
  int axis_of_their_rows() const { return pair_.input_axes; }

  // For the two boxes that cover() gives.
  void to_ours(const Box& their_box, std::span<const float> theirs, std::span<float> ours) const;
  void to_theirs(const Box& their_box, std::span<const float> ours, std::span<float> theirs) const;

 private:
  template <typename Copy>
  void for_each_element(const Box& their_box, const Copy& copy) const;

  TensorPair pair_;
  NamedShape ours_;
  NamedShape theirs_;
  bool reorders_features_;
};

// Of every parameter of the model, by Weft's name.
std::map<std::string, TensorLayouts> huggingface_layouts(const ModelOptions& options);

}  // namespace weft
