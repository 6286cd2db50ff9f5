#pragma once

#include <map>
#include <optional>

#include "weft/graph/tensor.h"
#include "weft/shard/mesh.h"

namespace weft {

// How a value lies on the mesh. On each mesh axis it is split along one of its own axes, or is
// partial (the value is the sum over that mesh axis), or else is replicated.
//
// The parts of an axis have one size. If the mesh does not divide the axis, it ends in zeros.
class Layout {
 public:
  MeshMask of(Axis axis) const;
  MeshMask split() const;
  std::optional<Axis> axis_on(MeshMask mesh_axis) const;

  // Moves these mesh axes to `axis`, from wherever they were.
  Layout& assign(MeshMask mask, Axis axis);
  // Makes it replicated on these.
  Layout& clear(MeshMask mask);
  // Takes `other`'s splits on the mesh axes that are not split yet.
  Layout& fill_from(const Layout& other);

  // Without the splits of axes that `shape` lacks, and not partial.
  Layout only(const Shape& shape) const;
  // The same, but partial where those splits were: what summing over them leaves.
  Layout summed_to(const Shape& shape) const;

  Shape local_shape(const Shape& whole, const Mesh& mesh) const;

  bool operator==(const Layout&) const = default;

  MeshMask partial = 0;

 private:
  std::map<MeshMask, Axis> splits_;  // By single mesh axis.
};

// By buffer name. A buffer that is not listed is replicated.
using BufferLayouts = std::map<std::string, Layout>;

// A device's part of a value, moved from one layout to another. `to` is not partial.
Tensor reshard(Tensor local, const Shape& whole, Layout from, const Layout& to, const Mesh& mesh);

}  // namespace weft
