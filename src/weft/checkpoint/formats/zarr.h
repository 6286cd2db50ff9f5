#pragma once

#include "weft/checkpoint/formats/ocdbt.h"
#include "weft/checkpoint/formats/tensor_store.h"
#include "weft/io/compression.h"
#include "weft/io/file.h"

namespace weft {

// An array of zarr 2 or 3, as Orbax writes them. Errors leave it to the caller to name it.
class ZarrArray {
 public:
  // `values` must outlive it. Unless `has_every_chunk`, one that is absent is the fill value.
  ZarrArray(const StoredValues& values, std::string name, bool has_every_chunk);

  const std::vector<int64_t>& shape() const { return shape_; }
  bool is_bfloat16() const { return type_ == "bfloat16"; }
  // Keeps the chunks that it decodes, since a scanned array's hold every layer. Those past
  // `memory_bytes` go to a scratch file.
  void read(const Box& box, std::span<float> values, int64_t memory_bytes);
  int64_t read_integer();

 private:
  struct Decoded {
    std::string bytes;
    int64_t scratch_offset = -1;
  };

  void read_version_2(const Json& facts);
  void read_version_3(const Json& facts);
  std::optional<StoredValue> find_chunk(const Box& chunk) const;
  const Decoded* decoded(const Box& chunk, int64_t element_bytes, int64_t memory_bytes);

  const StoredValues& values_;
  std::string name_;
  bool has_every_chunk_;
  std::vector<int64_t> shape_;
  std::string type_;
  std::vector<int64_t> shard_shape_;  // Of what one key holds.
  std::vector<int64_t> chunk_shape_;  // Of what is compressed at once.
  bool has_shard_index_ = false;
  Compression compression_ = Compression::kNone;
  std::string key_start_;
  std::string separator_;
  float fill_ = 0;
  std::map<std::vector<int64_t>, Decoded> decoded_;
  int64_t held_bytes_ = 0;
  std::optional<File> scratch_;
};

}  // namespace weft
