#pragma once

#include <map>

#include "weft/checkpoint/reader.h"
#include "weft/graph/node.h"

namespace weft {

// Matrices that no program changes, held in words on each device, and how they get there.
class PackedWeights {
 public:
  PackedWeights() = default;
  // `format_of` is asked of each parameter that is a matrix, and gives nothing for one left as it
  // is.
  PackedWeights(const Sharding& sharding, const BufferLayouts& layouts,
                const Parameters& parameters,
                FunctionRef<std::optional<NumberFormat>(const Parameter&)> format_of);

  // By buffer name.
  const std::map<std::string, op::Unpack>& packed() const { return packed_; }

  // Fills those of the slots' buffers that exist, packed or not. The checkpoint has just these.
  void load(const Checkpoint& checkpoint, std::vector<TensorSlot> slots,
            const Buffers& buffers) const;

 private:
  struct Matrices {
    Parameter parameter;
    StoredQuantization kind;  // The format of their values.
  };

  void load_matrices(const Checkpoint& checkpoint, const TensorSlot& slot, Buffer& buffer) const;

  std::map<std::string, op::Unpack> packed_;
  std::map<std::string, Matrices> matrices_;
};

}  // namespace weft
