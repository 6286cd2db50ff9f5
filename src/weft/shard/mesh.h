#pragma once

#include <string>
#include <vector>

#include "weft/base/text.h"
#include "weft/graph/device_group.h"

namespace weft {

// By default, one device.
struct MeshOptions {
  struct Extent {
    std::string axis;
    int64_t size;
  };

  int64_t devices = 1;
  // In the order in which devices are numbered, slowest first. An axis that spans slices has two.
  std::vector<Extent> extents;
  bool nests_fsdp_within_experts = false;
};

// The mesh's axes that are larger than 1.
//
// Where several split one axis of a tensor, they nest in this class's order, whatever order a rule
// names them in. Those that stay split during a matmul come first, so gathering the others leaves
// whole blocks.
class Mesh {
 public:
  explicit Mesh(const MeshOptions& options);

  int rank() const { return static_cast<int>(names_.size()); }
  int64_t devices() const { return group(all()).size(); }
  MeshMask all() const { return (MeshMask{1} << rank()) - 1; }
  // Names that the mesh lacks add nothing.
  MeshMask mask(const Strings& names) const;
  Strings names(MeshMask mask) const;
  DeviceGroup group(MeshMask mask) const;
  int64_t size(MeshMask mask) const { return group(mask).size(); }

  // Such as "fsdp 4 x tensor 2".
  std::string to_string() const;

 private:
  Strings names_;
  std::vector<std::vector<DeviceGroup::Digit>> digits_;
};

// The single-axis masks in `mask`, outermost first.
std::vector<MeshMask> bits_of(MeshMask mask);

}  // namespace weft
