#include "weft/shard/mesh.h"

#include <algorithm>
#include <map>

namespace weft {

Mesh::Mesh(const MeshOptions& options) {
  std::map<std::string, std::vector<DeviceGroup::Digit>> digits;
  int64_t stride = options.devices;
  for (const auto& [axis, size] : options.extents) {
    if (size > 1) digits[axis].push_back({size, stride /= size});
  }
  Strings nesting = {"tensor",
                     "tensor_transpose",
                     "context",
                     "context_usp_ulysses",
                     "context_autoregressive",
                     "tensor_sequence",
                     "autoregressive",
                     "sequence",
                     "fsdp_transpose",
                     "fsdp",
                     "expert",
                     "data",
                     "diloco",
                     "stage"};
  if (options.nests_fsdp_within_experts)
    std::iter_swap(std::ranges::find(nesting, "fsdp"), std::ranges::find(nesting, "expert"));
  for (const std::string& axis : nesting) {
    if (!digits.contains(axis)) continue;
    names_.emplace_back(axis);
    digits_.push_back(digits[axis]);
  }
}

MeshMask Mesh::mask(const Strings& names) const {
  MeshMask result = 0;
  for (int axis = 0; axis < rank(); ++axis)
    result |= contains(names, names_[axis]) ? 1U << axis : 0;
  return result;
}

Strings Mesh::names(MeshMask mask) const {
  Strings result;
  for (int axis = 0; axis < rank(); ++axis) {
    if ((mask >> axis & 1) != 0) result.push_back(names_[axis]);
  }
  return result;
}

DeviceGroup Mesh::group(MeshMask mask) const {
  DeviceGroup result = {mask};
  for (int axis = 0; axis < rank(); ++axis) {
    if ((mask >> axis & 1) != 0)
      result.digits.insert(result.digits.end(), digits_[axis].begin(), digits_[axis].end());
  }
  return result;
}

std::string Mesh::to_string() const {
  Strings parts;
  for (const MeshMask axis : bits_of(all()))
    parts.push_back(names(axis)[0] + ' ' + std::to_string(size(axis)));
  return join(parts, " x ");
}

std::vector<MeshMask> bits_of(MeshMask mask) {
  std::vector<MeshMask> bits;
  for (; mask != 0; mask &= mask - 1) bits.push_back(mask & ~(mask - 1));
  return bits;
}

}  // namespace weft
