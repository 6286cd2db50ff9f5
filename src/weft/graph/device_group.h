#pragma once

#include <cstdint>
#include <vector>

namespace weft {

// Bit i stands for the mesh's axis i.
using MeshMask = uint32_t;

// The devices that differ from one another only along some mesh axes. A device's number is a
// mixed-radix number, and these are the digits that vary, most significant first.
struct DeviceGroup {
  struct Digit {
    int64_t size;
    int64_t stride;

    bool operator==(const Digit&) const = default;
  };

  MeshMask mask = 0;
  std::vector<Digit> digits;

  int64_t size() const;
  int64_t index_of(int64_t device) const;
  // The member at `index` of the group that `device` is in.
  int64_t member(int64_t device, int64_t index) const;

  bool operator==(const DeviceGroup&) const = default;
};

}  // namespace weft
