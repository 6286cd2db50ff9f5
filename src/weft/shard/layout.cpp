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

class Resharder {
 public:
  Resharder(const Shape& whole, Layout from, const Layout& to, const Mesh& mesh)
      : whole_(whole), now_(std::move(from)), to_(to), mesh_(mesh) {}

  // Shrinks the value as early as it can, and sums last, when it is smallest.
  Tensor run(Tensor x) {
    for (const Dim& dim : whole_) x = split_if_free(x, dim);
    for (const Dim& dim : whole_) x = join(x, dim);
    for (const Dim& dim : whole_) x = split_if_free(x, dim);
    return all_reduce(x, mesh_.group(now_.partial));
  }

 private:
  bool divides(MeshMask mask, const Dim& dim) const { return dim.size % mesh_.size(mask) == 0; }

  // The splits of an axis that can stay. Padding lies at the very end, so padded parts do not nest.
  MeshMask kept(const Dim& dim) const {
    const MeshMask now = now_.of(dim.axis);
    const MeshMask to = to_.of(dim.axis);
    return now == to || (divides(now, dim) && divides(to, dim)) ? common_prefix(now, to) : 0;
  }

  // The splits that the axis lacks, if it has none to lose first.
  MeshMask missing(const Dim& dim) const {
    return kept(dim) == now_.of(dim.axis) ? to_.of(dim.axis) & ~now_.of(dim.axis) : 0;
  }

  Tensor join(const Tensor& x, const Dim& dim) {
    const MeshMask leaving = now_.of(dim.axis) & ~kept(dim);
    const Dim joined = dim.axis(dim.size / mesh_.size(kept(dim)));
    if (leaving == 0) return x;
    for (const Dim& other : whole_) {
      if (other.axis == dim.axis || missing(other) != leaving) continue;
      now_.assign(leaving, other.axis);
      return all_to_all(x, joined, other.axis, mesh_.group(leaving));
    }
    now_.clear(leaving);
    return all_gather(x, joined, mesh_.group(leaving));
  }

  Tensor split_if_free(const Tensor& x, const Dim& dim) {
    const MeshMask arriving = missing(dim);
    if (arriving == 0 || (arriving & now_.split()) != 0) return x;
    const Tensor summed = all_reduce(x, mesh_.group(arriving & now_.partial));
    now_.assign(arriving, dim.axis);
    return split_among(summed, dim.axis, mesh_.group(arriving));
  }

  const Shape& whole_;
  Layout now_;
  const Layout& to_;
  const Mesh& mesh_;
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
  return Resharder(whole, std::move(from), to, mesh).run(std::move(local));
}

}  // namespace weft
