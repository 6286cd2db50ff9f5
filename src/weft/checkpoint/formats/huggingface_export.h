#pragma once

#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/models/options.h"

namespace weft {

struct HuggingFaceExportOptions {
  DType dtype = DType::kFloat32;
  Strings in_float32;  // Tensors that are float32 even so, as without_numbers() names them.
  int64_t block_bytes = 96 << 20;
  int64_t shard_bytes = 5'000'000'000;
};

// Gives a block of one of Weft's tensors.
using BlockSource = FunctionRef<std::vector<float>(const std::string& name, const Box& box)>;

// Gives one of Transformers' tensors, some whole rows at a time. `parts` are ours that fill it.
void for_each_block_of_theirs(const std::vector<const TensorLayouts*>& parts, int64_t expert,
                              int64_t block_bytes, BlockSource source,
                              FunctionRef<void(std::vector<float>&)> take);
// Appends it to a file.
void write_in_their_layout(const File& file, const std::vector<const TensorLayouts*>& parts,
                           int64_t expert, DType dtype, int64_t block_bytes, BlockSource source);

// Writes a model's weights as Transformers saves them. They are cheapest to read in the order of
// `names`. Returns how many values were written.
int64_t write_huggingface_weights(const std::string& folder, const ModelOptions& model,
                                  const Strings& names, const HuggingFaceExportOptions& options,
                                  BlockSource source);

}  // namespace weft
