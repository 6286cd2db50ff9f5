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

// Appends one of Transformers' tensors to a file, a block at a time. `parts` are ours that fill it.
void write_in_their_layout(const File& file, const std::vector<const TensorLayouts*>& parts,
                           int64_t expert, DType dtype, int64_t block_bytes, BlockSource source);

// Writes a model's weights as Transformers saves them. They are cheapest to read in the order of
// `names`. Returns how many values were written.
int64_t write_huggingface_weights(const std::string& folder, const ModelOptions& model,
                                  const Strings& names, const HuggingFaceExportOptions& options,
                                  BlockSource source);

}  // namespace weft
