#pragma once

#include "weft/checkpoint/packed_weights.h"
#include "weft/checkpoint/reader.h"
#include "weft/graph/node.h"

namespace weft {

// A model's weights for decoding: how each is held on a device, and how it gets there.
class DecodingWeights {
 public:
  // A quantized checkpoint keeps its formats. Otherwise the keys choose them.
  DecodingWeights(const Config& config, const Sharding& sharding, const Parameters& parameters,
                  const Checkpoint& checkpoint);

  const BufferLayouts& layouts() const { return placement_.layouts(); }
  // By buffer name.
  const std::map<std::string, op::Unpack>& packed() const { return matrices_.packed(); }
  // The fewest bits in which a matrix is held.
  NumberFormat narrowest() const { return narrowest_; }

  // Fills those of `buffers` that are weights, for this process's devices.
  void load(const Checkpoint& checkpoint, const std::vector<int64_t>& devices,
            const Buffers& buffers) const;

 private:
  Placement placement_;
  PackedWeights matrices_;
  NumberFormat narrowest_ = NumberFormat::kFloat32;
};

}  // namespace weft
