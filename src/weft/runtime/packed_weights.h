#pragma once

#include <map>

#include "weft/checkpoint/reader.h"
#include "weft/graph/node.h"

namespace weft {

// Matrices that no program changes, packed in int32 on each device, and how they get there.
class PackedWeights {
 public:
  PackedWeights() = default;
  // `choose` is asked of each parameter that is a matrix, and gives nothing for one left as it
  // is. `narrows_activations` is for each op::Unpack.
  PackedWeights(const Placement& placement,
                FunctionRef<std::optional<NumberFormat>(const Parameter&)> choose,
                bool narrows_activations = false);

  // By buffer name.
  const std::map<std::string, op::Unpack>& packed() const { return packed_; }
  // What a buffer's values are rounded to, if they are packed.
  std::optional<NumberFormat> format_of(const std::string& buffer) const {
    return matrices_.contains(buffer) ? std::optional(matrices_.at(buffer).kind.format)
                                      : std::nullopt;
  }
  // The fewest bits that any matrix was asked for.
  NumberFormat narrowest() const { return narrowest_; }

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
  NumberFormat narrowest_ = NumberFormat::kFloat32;
};

}  // namespace weft
