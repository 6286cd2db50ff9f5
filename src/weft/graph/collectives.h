#pragma once

#include "weft/graph/device_group.h"
#include "weft/graph/tensor.h"

// The operations of a program that runs on many devices; node.h gives their meanings. Models never
// use these. Each is the identity for a group of one.
namespace weft {

Tensor device_index(const DeviceGroup& group);
Tensor vary(const Tensor& x, const DeviceGroup& group);
// Of a sum over the group, this is a reduce-scatter.
Tensor split_among(const Tensor& x, Axis axis, const DeviceGroup& group);
Tensor all_reduce(const Tensor& x, const DeviceGroup& group);
Tensor all_gather(const Tensor& x, Dim whole, const DeviceGroup& group);
Tensor reduce_scatter(const Tensor& x, Axis axis, const DeviceGroup& group);
Tensor all_to_all(const Tensor& x, Dim joined, Axis split, const DeviceGroup& group);
Tensor permute(const Tensor& x, int64_t shift, const DeviceGroup& group);

// Cuts `x` along an axis, or pads it with zeros.
Tensor resized(const Tensor& x, Dim dim);

}  // namespace weft
