#pragma once

#include "weft/checkpoint/formats/gguf_file.h"
#include "weft/io/json_fwd.h"
#include "weft/models/options.h"

namespace weft {

// A model as one of llama.cpp's architectures.
struct GgufForm {
  std::string architecture;
  GgufMetadata hyperparameters;  // By their keys within the architecture.

  // How its tensors differ from Transformers'.
  bool pairs_neighbours = false;      // In RoPE.
  bool adds_one_to_norms = false;     // Transformers adds it at run time.
  bool names_post_attention = false;  // Its post_attention_layernorm is not named ffn_norm.
  bool needs_output = false;          // It cannot tie the LM head.
  bool tiles_value_heads = false;     // Those that share a key head are not neighbours.
  double query_scale = 1;             // Makes up for a scale of the scores that it cannot be told.
  std::vector<float> rope_stretches;  // For each pair of features, if there are any.
};

// `theirs` is the model's config.json, which shows that Transformers can express it. Throws, naming
// the keys, if llama.cpp would compute anything else.
GgufForm gguf_form(const ModelOptions& model, const Json& theirs);

}  // namespace weft
