#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/data_position.h"
#include "weft/io/json_fwd.h"
#include "weft/quant/quantized_matrix.h"
#include "weft/shard/placement.h"

namespace weft {

inline constexpr int kCheckpointVersion = 1;
// Only a checkpoint with quantized tensors has it, so that older releases read all others.
inline constexpr int kQuantizedCheckpointVersion = 2;
// Likewise for one with LoRA's adapters.
inline constexpr int kAdaptedCheckpointVersion = 3;
// And for one whose adapters are more than plain LoRA of one size in the layers.
inline constexpr int kAdapterVariantsCheckpointVersion = 4;
inline constexpr const char* kManifestFile = "manifest.json";
inline constexpr int64_t kMaxManifestBytes = int64_t{256} << 20;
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

// Weights that a checkpoint names and does not hold. Each checksum is empty if it was not recorded.
struct WeightsIdentity {
  std::string path;
  std::string fingerprint;      // Of a sample of them.
  std::string checksum;         // Of all but a vision tower.
  std::string vision_checksum;  // Of that.

  static WeightsIdentity from_json(const Json& object);
  Json to_json() const;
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
  std::optional<WeightsIdentity> base;            // What adapters that are alone go with.
  std::map<std::string, WeightsIdentity> starts;  // What it began from, by the key that named it.

  bool has_adapters() const;
};

}  // namespace weft
