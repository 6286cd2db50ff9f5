#include "weft/graph/collectives.h"

#include "weft/graph/node.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

using Kind = op::Collective::Kind;

Tensor collective(Kind kind, const Tensor& x, const DeviceGroup& group,
                  op::Collective::Route route = {}, int64_t shift = 0) {
  return group.size() == 1 ? x : emit(op::Collective{kind, group, {route}, shift}, {x})[0];
}

DeviceGroup without(DeviceGroup group, const DeviceGroup& part) {
  group.mask &= ~part.mask;
  for (const DeviceGroup::Digit& digit : part.digits) std::erase(group.digits, digit);
  return group;
}

}  // namespace

Tensor device_index(const DeviceGroup& group) {
  return group.size() == 1 ? scalar(0, DType::kInt32) : emit(op::DeviceIndex{group}, {})[0];
}

Tensor vary(const Tensor& x, const DeviceGroup& group) {
  return group.size() == 1 || !is_float(x.dtype()) ? x : emit(op::Vary{group}, {x})[0];
}

Tensor split_among(const Tensor& x, Axis axis, const DeviceGroup& group) {
  if (group.size() == 1) return x;
  const auto* source = x.node().as<op::Collective>();
  if (source != nullptr && source->kind == Kind::kAllReduce &&
      (source->group.mask & group.mask) == group.mask) {
    return all_reduce(reduce_scatter(x.node().inputs[x.index()], axis, group),
                      without(source->group, group));
  }
  return emit(op::Split{group, axis}, {x})[0];
}

Tensor all_reduce(const Tensor& x, const DeviceGroup& group) {
  return collective(Kind::kAllReduce, x, group);
}

Tensor all_gather(const Tensor& x, Dim whole, const DeviceGroup& group) {
  return collective(Kind::kAllGather, x, group, {whole, {}});
}

Tensor reduce_scatter(const Tensor& x, Axis axis, const DeviceGroup& group) {
  return collective(Kind::kReduceScatter, x, group, {{}, axis});
}

Tensor all_to_all(const Tensor& x, Dim joined, Axis split, const DeviceGroup& group) {
  return collective(Kind::kAllToAll, x, group, {joined, split});
}

Tensor permute(const Tensor& x, int64_t shift, const DeviceGroup& group) {
  return collective(Kind::kPermute, x, group, {}, shift);
}

Tensor resized(const Tensor& x, Dim dim) {
  const int64_t size = x.shape().size(dim.axis);
  if (size >= dim.size) return size == dim.size ? x : slice(x, dim, 0);
  return update_slice(zeros({x.dtype(), x.shape().replaced(dim.axis, {dim})}), dim.axis, x, 0);
}

}  // namespace weft
