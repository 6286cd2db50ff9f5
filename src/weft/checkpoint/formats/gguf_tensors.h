#pragma once

#include "weft/checkpoint/formats/gguf_families.h"
#include "weft/checkpoint/formats/huggingface_export.h"

namespace weft {

// A text model's tensors under llama.cpp's names, in the order of Weft's `names`, all as float32.
// They read from `source` when they are produced, so it must outlive them.
std::vector<GgufTensor> gguf_tensors(const ModelOptions& model, const GgufForm& form,
                                     const Strings& names, int64_t block_bytes, BlockSource source);

// Gives that type to each matrix that suits it. Returns how many have rows that are not whole
// blocks, and so are float16.
int64_t choose_gguf_types(std::vector<GgufTensor>& tensors, GgufType type);

}  // namespace weft
