#include "weft/shard/layout.h"

#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"

namespace weft {
namespace {

// The outer mesh axes that `a` and `b` both start with.
MeshMask common_prefix(MeshMask a, MeshMask b) {
  const MeshMask differing = a ^ b;
  return differing == 0 ? a : a & ((differing & ~(differing - 1)) - 1);
}

struct Resharder {
  // Shrinks the value as early as it can, and sums last, when it is smallest.
  Tensor run(Tensor x) {
    for (const Dim& dim : whole) x = split_if_free(x, dim);
    for (const Dim& dim : whole) x = join(x, dim);
    for (const Dim& dim : whole) x = split_if_free(x, dim);
    return all_reduce(x, mesh.group(now.partial));
  }

  bool divides(MeshMask mask, const Dim& dim) const { return dim.size % mesh.size(mask) == 0; }

  // The splits of an axis that can stay. Padding lies at the very end, so padded parts do not nest.
  MeshMask kept(const Dim& dim) const {
    const MeshMask held = now.of(dim.axis);
    const MeshMask wanted = to.of(dim.axis);
    const bool nests = held == wanted || (divides(held, dim) && divides(wanted, dim));
    return nests ? common_prefix(held, wanted) : 0;
  }

  // The splits that the axis lacks, if it has none to lose first.
  MeshMask missing(const Dim& dim) const {
    return kept(dim) == now.of(dim.axis) ? to.of(dim.axis) & ~now.of(dim.axis) : 0;
  }

  Tensor join(const Tensor& x, const Dim& dim) {
    const MeshMask leaving = now.of(dim.axis) & ~kept(dim);
    const Dim joined = dim.axis(dim.size / mesh.size(kept(dim)));
    if (leaving == 0) return x;
    for (const Dim& other : whole) {
      if (other.axis == dim.axis || missing(other) != leaving) continue;
      now.assign(leaving, other.axis);
      return all_to_all(x, joined, other.axis, mesh.group(leaving));
    }
    now.clear(leaving);
    return all_gather(x, joined, mesh.group(leaving));
  }

  Tensor split_if_free(const Tensor& x, const Dim& dim) {
    const MeshMask arriving = missing(dim);
    if (arriving == 0 || (arriving & now.split()) != 0) return x;
    const Tensor summed = all_reduce(x, mesh.group(arriving & now.partial));
    now.assign(arriving, dim.axis);
    return split_among(summed, dim.axis, mesh.group(arriving));
  }

  const Shape& whole;
  Layout now;
  const Layout& to;
  const Mesh& mesh;
};

}  // namespace

MeshMask Layout::of(Axis axis) const {
  MeshMask mask = 0;
  for (const auto& [bit, split_axis] : splits_) mask |= split_axis == axis ? bit : 0;
  return mask;
}

MeshMask Layout::split() const {
  MeshMask mask = 0;
  for (const auto& [bit, axis] : splits_) mask |= bit;
  return mask;
}

std::optional<Axis> Layout::axis_on(MeshMask mesh_axis) const {
  const auto found = splits_.find(mesh_axis);
  return found == splits_.end() ? std::nullopt : std::optional(found->second);
}

Layout& Layout::assign(MeshMask mask, Axis axis) {
  for (const MeshMask bit : bits_of(mask)) splits_[bit] = axis;
  partial &= ~mask;
  return *this;
}

Layout& Layout::clear(MeshMask mask) {
  for (const MeshMask bit : bits_of(mask)) splits_.erase(bit);
  partial &= ~mask;
  return *this;
}

Layout& Layout::fill_from(const Layout& other) {
  splits_.insert(other.splits_.begin(), other.splits_.end());
  return *this;
}

Layout Layout::only(const Shape& shape) const {
  Layout result;
  for (const auto& [bit, axis] : splits_) {
    if (shape.has(axis)) result.splits_[bit] = axis;
  }
  return result;
}

Layout Layout::summed_to(const Shape& shape) const {
  Layout result = only(shape);
  result.partial = split() & ~result.split();
  return result;
}

Shape Layout::local_shape(const Shape& whole, const Mesh& mesh) const {
  std::vector<Dim> dims;
  for (const Dim& dim : whole)
    dims.push_back(dim.axis(ceil_div(dim.size, mesh.size(of(dim.axis)))));
  return Shape(std::move(dims));
}

Tensor reshard(Tensor local, const Shape& whole, Layout from, const Layout& to, const Mesh& mesh) {
  return Resharder{whole, std::move(from), to, mesh}.run(std::move(local));
}

}  // namespace weft
