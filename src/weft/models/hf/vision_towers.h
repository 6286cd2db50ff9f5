#pragma once

#include <map>

#include "weft/models/hf/huggingface.h"

// How vision towers correspond to those of Transformers, in both directions.

namespace weft {

// Under the names that released files have.
std::vector<TensorPair> vision_tensors(const VisionOptions& options);

// A tower's tensor or module under that name, whichever version wrote it. Nothing for any other.
std::optional<std::string> name_in_tower(std::string name);

// The keys, as JSON, for the tower of a config.json; none unless it is Gemma 3's or Llama 4's.
// Throws an Error that names what Weft lacks.
std::map<std::string, std::string> vision_keys_from_huggingface(const Json& theirs);

// The config.json of the whole model, without its special tokens, from that of its text part.
Json with_vision_config(Json text, const ModelKeys& keys, const ModelOptions& model);

// The files from which Transformers makes the model's processor, by name.
std::map<std::string, Json> processor_files(const ImageGeometry& geometry);

}  // namespace weft
