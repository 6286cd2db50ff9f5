#pragma once

#include <string>

#include "weft/config/load.h"

namespace weft::testing {

inline Strings words(const std::string& text) {
  Strings parts = split(text, ' ');
  std::erase(parts, "");
  return parts;
}

inline Config config_of(const std::string& arguments, const std::string& environment = "") {
  return load_config({words(arguments), words(environment)});
}

// Small enough to train in milliseconds.
inline std::string tiny(const std::string& more = "") {
  return " base_emb_dim=32 base_num_decoder_layers=2 base_num_query_heads=4 base_num_kv_heads=2 "
         "head_dim=8 base_mlp_dim=48 vocab_size=300 max_target_length=16 per_device_batch_size=2 "
         "dtype=float32 learning_rate=0.01 steps=10 " +
         more + ' ';
}

}  // namespace weft::testing
