// Each device is one of XLA's replicas, with the number that it has on the mesh.
#include <fmt/format.h>

#include "weft/backend/xla/hlo/builder.h"
#include "weft/base/arithmetic.h"

namespace weft::xla {
namespace {

using Kind = op::Collective::Kind;

std::string table_attribute(const std::vector<Sizes>& rows) {
  Strings texts;
  for (const Sizes& row : rows) texts.push_back(fmt::format("[{}]", fmt::join(row, ", ")));
  return fmt::format("dense<[{}]> : tensor<{}x{}xi64>", join(texts, ", "), rows.size(),
                     rows[0].size());
}

std::string replica_groups(const DeviceGroup& group, int64_t replicas) {
  std::vector<Sizes> groups;
  for (int64_t device = 0; device < replicas; ++device) {
    if (group.index_of(device) != 0) continue;
    Sizes& members = groups.emplace_back();
    for (int64_t index = 0; index < group.size(); ++index)
      members.push_back(group.member(device, index));
  }
  return "replica_groups = " + table_attribute(groups);
}

Value permuted(Hlo& hlo, const op::Collective& op, const Value& x) {
  const int64_t size = op.group.size();
  std::vector<Sizes> pairs;
  for (int64_t device = 0; device < hlo.replicas(); ++device)
    pairs.push_back(
        {device,
         op.group.member(device, (op.group.index_of(device) + op.shift % size + size) % size)});
  return hlo.op("collective_permute", {x}, x.type,
                "source_target_pairs = " + table_attribute(pairs));
}

Value exchanged(Hlo& hlo, const op::Collective& op, const op::Collective::Route& route,
                const Shape& shape, Value x) {
  if (op.kind == Kind::kPermute) return permuted(hlo, op, x);
  const int64_t members = op.group.size();
  const int split = op.splits() ? shape.index_of(route.split) : 0;
  const int joined = op.joins() ? shape.index_of(route.joined.axis) : 0;
  Type result = x.type;
  if (op.splits()) {
    result.sizes[split] = ceil_div(result.sizes[split], members);
    x = hlo.resize(x, split, result.sizes[split] * members);
  }
  if (op.joins()) result.sizes[joined] *= members;

  const std::string groups = replica_groups(op.group, hlo.replicas());
  if (op.kind == Kind::kAllReduce)
    return hlo.op("all_reduce", {x}, result, groups, {hlo.combiner("add", result.element)});
  if (op.kind == Kind::kReduceScatter) {
    return hlo.op("reduce_scatter", {x}, result,
                  fmt::format("scatter_dimension = {} : i64, {}", split, groups),
                  {hlo.combiner("add", result.element)});
  }
  const Value padded = op.kind == Kind::kAllGather
                           ? hlo.op("all_gather", {x}, result,
                                    fmt::format("all_gather_dim = {} : i64, {}", joined, groups))
                           : hlo.op("all_to_all", {x}, result,
                                    fmt::format("split_dimension = {} : i64, concat_dimension = {} "
                                                ": i64, split_count = {} : i64, {}",
                                                split, joined, members, groups));
  return hlo.resize(padded, joined, route.joined.size);
}

}  // namespace

Value print_device_index(Hlo& hlo, const DeviceGroup& group) {
  const Value device = hlo.convert(hlo.op("replica_id", {}, scalar_type("ui32")), "i32");
  Value index = hlo.splat(0, device.type);
  for (const DeviceGroup::Digit& digit : group.digits) {
    const Value own =
        hlo.binary("remainder", hlo.binary("divide", device, digit.stride), digit.size);
    index = hlo.binary("add", hlo.binary("multiply", index, digit.size), own);
  }
  return index;
}

Value print_split(Hlo& hlo, const op::Split& op, const Shape& shape, const Value& x) {
  const int axis = shape.index_of(op.axis);
  const int64_t part = ceil_div(shape[axis].size, op.group.size());
  const Value start = hlo.binary("multiply", print_device_index(hlo, op.group), part);
  return hlo.slice(hlo.resize(x, axis, part * op.group.size()), axis, start, part);
}

// XLA needs a channel here. Channel 0 is none, so the groups are still of replicas.
Value print_ragged_all_to_all(Hlo& hlo, const Node& node, const Values& operands) {
  const Type result = tensor_type(node.types[0]);
  // XLA would share one buffer of zeros among the exchanges, and copy it for each.
  const Values own = print_barrier(hlo, {operands[0], hlo.splat(0, result.sized({}))});
  return hlo.op(
      "custom_call",
      {own[0], hlo.broadcast(own[1], result.sizes), operands[1], operands[2], operands[3],
       operands[4]},
      result,
      fmt::format(
          R"(call_target_name = "ragged_all_to_all", api_version = 4 : i32, backend_config = {{channel_id = 0 : i64, {}}})",
          replica_groups(std::get<op::RaggedAllToAll>(node.op).group, hlo.replicas())));
}

Values print_collective(Hlo& hlo, const Node& node, const Values& operands) {
  const auto& op = std::get<op::Collective>(node.op);
  Values results;
  for (size_t i = 0; i < operands.size(); ++i)
    results.push_back(exchanged(hlo, op, op.routes[i], node.inputs[i].shape(), operands[i]));
  return results;
}

}  // namespace weft::xla
