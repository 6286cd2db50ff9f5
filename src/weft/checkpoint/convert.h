#pragma once

#include "weft/base/dtype.h"
#include "weft/config/config.h"

namespace weft {

struct ConversionOptions {
  std::string destination;
  bool to_huggingface = false;
  DType dtype = DType::kFloat32;  // Of a Hugging Face model.
  int64_t block_bytes = 96 << 20;
  int64_t shard_bytes = 5'000'000'000;
};

// Writes the weights, model keys and tokenizer of load_parameters_path to a new folder, a block of
// a tensor at a time. Returns the number of parameters.
int64_t convert_checkpoint(Config config, const ConversionOptions& options);

}  // namespace weft
