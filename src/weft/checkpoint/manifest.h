#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/checkpoint/quantized_matrix.h"
#include "weft/data/source.h"
#include "weft/shard/placement.h"

namespace weft {

inline constexpr int kCheckpointVersion = 1;
// Only a checkpoint with quantized tensors has it, so that older releases read all others.
inline constexpr int kQuantizedCheckpointVersion = 2;
// Likewise for one with LoRA's adapters.
inline constexpr int kAdaptedCheckpointVersion = 3;
inline constexpr const char* kManifestFile = "manifest.json";
// The tensors' files start with these.
inline constexpr const char* kParameterFiles = "params";
inline constexpr const char* kOptimizerFiles = "optimizer";
inline constexpr const char* kTokenizerFile = "tokenizer.model";

// A block of a tensor, stored as the tensor `name` of a safetensors file.
struct Chunk {
  Box box;
  std::string file;
  std::string name;
  std::string checksum;  // Empty in a bare file.
};

struct TensorRecord {
  std::vector<int64_t> shape;
  std::vector<Chunk> chunks;
  std::optional<StoredQuantization> quantization;  // Then it has one chunk, of bytes.
};

// The weights that a checkpoint of adapters alone goes with.
struct BaseWeights {
  std::string path;
  std::string fingerprint;
};

// What a checkpoint says of itself. docs/checkpoints.md gives the format.
struct Manifest {
  // Reads and verifies the manifest of the checkpoint in `directory`.
  static Manifest read(const std::string& directory);
  static Manifest from_text(const std::string& text);
  std::string to_text() const;

  int64_t step = 0;                           // The last one completed.
  std::map<std::string, std::string> config;  // JSON by key.
  std::string data_fingerprint;
  DataPosition data_position;
  std::string tokenizer_checksum;  // Empty if there is no tokenizer.
  std::map<std::string, TensorRecord> tensors;
  std::optional<BaseWeights> base;

  bool has_adapters() const;
};

}  // namespace weft
