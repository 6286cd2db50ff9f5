#pragma once

#include <map>
#include <vector>

#include "weft/models/options.h"

// How a family's weights and keys correspond to those of Transformers, in both directions.
namespace weft {

struct TensorPair {
  // In both, a "*" stands for the layer's number.
  std::string name;
  std::string their_name;
  // So many of the first axes are a product's inputs. Transformers has those last, as one axis.
  int input_axes = 0;
  double scale = 1;         // Weft's values over theirs.
  bool is_rotated = false;  // Its last axis is a head's features, which RoPE pairs.
};

struct HuggingFaceFamily {
  std::string block;
  std::string model_type;
  std::string architecture;
  std::vector<TensorPair> (*tensors)(const ModelOptions& options);
};

std::vector<TensorPair> llama_tensors(const ModelOptions& options);

// Throws if Transformers has no such model.
const HuggingFaceFamily& huggingface_family(const std::string& block);

// The model keys, as JSON, for a config.json. Throws an Error that names what Weft lacks.
std::map<std::string, std::string> keys_from_huggingface(const Json& theirs);

// A config.json, without its types and special tokens.
Json huggingface_config(const Config& config);

}  // namespace weft
