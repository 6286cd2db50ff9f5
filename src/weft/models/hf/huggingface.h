#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/io/json_fwd.h"
#include "weft/models/hf/tensor_table.h"

// How a model's weights and keys correspond to those of Transformers, in both directions.
namespace weft {

// Throws if Transformers has no such model.
const HuggingFaceFamily& huggingface_family(const std::string& block);

// Of its decoder, and of its vision tower if it has one.
std::vector<TensorPair> huggingface_tensors(const ModelOptions& options);

// Of a model that also reads images or sound, the part of its config.json that is about text.
// Any other comes back as it is.
Json text_model_of(const Json& theirs);

// What their scores are multiplied by, beyond what a family's tensors allow for.
double further_query_scale(const Json& text_model);

// The model keys, as JSON, for a config.json. Throws an Error that names what Weft lacks.
std::map<std::string, std::string> keys_from_huggingface(const Json& theirs);

// A config.json, without its types and special tokens. It has the family's usual model_type, unless
// another of its own is named.
Json huggingface_config(ModelKeys& keys, const std::string& model_type);

}  // namespace weft
