#pragma once

#include "weft/checkpoint/formats/tensor_store.h"
#include "weft/checkpoint/manifest.h"
#include "weft/io/safetensors.h"

namespace weft {

// Throws unless the file holds the chunk as floats.
const StoredTensor& find_chunk(const SafetensorsReader& file, const Chunk& chunk,
                               const std::string& tensor);
// Throws if the chunk has a checksum, and it is not this.
void verify_chunk(const SafetensorsReader& file, const Chunk& chunk, const std::string& tensor,
                  uint64_t checksum);

// `path` is a checkpoint's folder, or a bare file.
std::unique_ptr<TensorStore> open_native(const std::string& path, bool is_bare,
                                         const std::map<std::string, TensorRecord>& records);

}  // namespace weft
