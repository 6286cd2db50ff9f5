#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/data/source.h"

namespace weft {

inline constexpr int kCheckpointVersion = 1;
inline constexpr const char* kManifestFile = "manifest.json";
inline constexpr const char* kParametersFile = "params.safetensors";
inline constexpr const char* kOptimizerFile = "optimizer.safetensors";
inline constexpr const char* kTokenizerFile = "tokenizer.model";

struct TensorRecord {
  std::vector<int64_t> shape;
  std::string file;
  std::string checksum;
};

// What a checkpoint says of itself. docs/checkpoints.md gives the format.
struct Manifest {
  // Reads and verifies the manifest of the checkpoint in `directory`.
  static Manifest read(const std::string& directory);
  std::string to_text() const;

  int64_t step = 0;                           // The last one completed.
  std::map<std::string, std::string> config;  // JSON by key.
  std::string data_fingerprint;
  DataPosition data_position;
  std::string tokenizer_checksum;  // Empty if there is no tokenizer.
  std::map<std::string, TensorRecord> tensors;
};

}  // namespace weft
