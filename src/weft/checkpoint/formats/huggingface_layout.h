#pragma once

#include "weft/checkpoint/formats/tensor_store.h"
#include "weft/models/hf/huggingface.h"

namespace weft {

inline constexpr const char* kModelConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

// One tensor in its two layouts. Theirs may be half of a tensor, or one for each expert.
class TensorLayouts {
 public:
  TensorLayouts(TensorPair pair, std::vector<int64_t> shape, bool pairs_neighbours);

  const NamedShape& ours() const { return ours_; }
  // 0 unless they have a tensor for each index of our first axis.
  int64_t experts() const { return is_by_expert() ? ours_.shape[0] : 0; }
  NamedShape theirs(int64_t expert = 0) const;

  // If there are any, these hold that tensor's rows.
  const std::vector<TensorPair::Portion>& portions() const { return pair_.portions; }
  NamedShape theirs(const TensorPair::Portion& portion) const {
    return {portion.name, {std::ssize(portion.rows), theirs().shape[1]}};
  }

  // Of one of LoRA's factors for this kernel, under PEFT's name for it. Nothing unless they keep
  // the kernel as one layer's matrix.
  std::optional<TensorLayouts> of_factor(bool is_up, int64_t rank) const;

  // A box that holds `box`, and the smallest of theirs that holds it. With experts, it takes one.
  std::pair<Box, Box> cover(Box box) const;
  // Their rows are counted by this axis of ours, in groups.
  int axis_of_their_rows() const { return static_cast<int>(spans_[0].first); }

  // Fills `ours` with a box, from the one of theirs that cover() gives.
  void read(const Box& box, FunctionRef<std::vector<float>(const Box&)> read_theirs,
            std::span<float> ours) const;
  // For the two boxes that cover() gives. What is not this tensor's is left alone.
  void to_theirs(const Box& their_box, std::span<const float> ours, std::span<float> theirs) const;

 private:
  bool is_by_expert() const { return pair_.arrangement == TensorPair::Arrangement::kEachExpert; }
  bool is_shared() const;
  template <typename Copy>
  void for_each_element(const Box& their_box, const Copy& copy) const;

  TensorPair pair_;
  NamedShape ours_;
  // For each of their axes, the range of ours that it flattens.
  std::vector<std::pair<size_t, size_t>> spans_;
  bool reorders_features_;
};

// Of every parameter of the model but multi-token prediction's, by Weft's name. Their queries are
// multiplied by `query_scale` too.
std::map<std::string, TensorLayouts> huggingface_layouts(const ModelOptions& options,
                                                         double query_scale = 1);
// The same, for pairs that are not quite Transformers'.
std::map<std::string, TensorLayouts> layouts_of_pairs(const ModelOptions& options,
                                                      const std::vector<TensorPair>& pairs);

}  // namespace weft
