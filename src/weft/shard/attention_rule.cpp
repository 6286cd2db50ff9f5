// Attention splits by batch, by head, and by the queries' length. In the last case each device
// needs every key: it gathers them, or they pass by in a ring.
#include <numeric>

#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"
#include "weft/shard/operation_rules.h"

namespace weft {
namespace {

constexpr Axis kOwnKeyHeads{"own_key_heads"};

// A mesh axis that cannot split the heads evenly splits the queries instead.
Layout split_of_queries(const Partitioner& p, const Tensor& query) {
  const Shape& shape = query.shape();
  Layout work = p.allowed(p.layout_of(query).only(shape), shape);
  const MeshMask on_heads = work.of(shape[2].axis);
  work.assign(on_heads | work.of(shape[3].axis), shape[1].axis);
  for (const MeshMask axis : bits_of(on_heads)) {
    if (shape[2].size % p.mesh().size(work.of(shape[2].axis) | axis) == 0)
      work.assign(axis, shape[2].axis);
  }
  return work;
}

// From all of the key heads, those that the device's query heads share.
Tensor own_key_heads(const Tensor& keys, int64_t heads, const DeviceGroup& group) {
  constexpr Axis kDevices{"devices"};
  const Dim key_heads = keys.shape()[2];
  const int64_t own_heads = heads / group.size();
  const int64_t sharing = std::gcd(own_heads, heads / key_heads.size);
  std::vector<double> table;
  for (int64_t head = 0; head < heads; head += sharing) {
    const int64_t key_head = head / (heads / key_heads.size);
    table.push_back(static_cast<double>(key_head));
  }
  const Shape shape = {kDevices(group.size()), kOwnKeyHeads(own_heads / sharing)};
  const Tensor picked =
      take(keys, key_heads.axis,
           pick(constant({DType::kInt32, shape}, table), kDevices, device_index(group)));
  return rename(broadcast_to(picked, keys.shape().replaced(key_heads.axis, {shape[1]})),
                kOwnKeyHeads, key_heads.axis);
}

// Even parts of the row keep its runs, or cut them evenly. Padded parts line up with nothing.
RowSplit split_of_row(const Partitioner& p, int64_t length, int64_t ways) {
  const int64_t run =
      length % ways == 0 ? std::gcd(p.sharding().token_run(length), length / ways) : 1;
  return run == length ? RowSplit() : RowSplit{length, run};
}

}  // namespace

void partition_attention(Partitioner& p, const Tensor& first) {
  const Tensors& in = first.node().inputs;
  const Shape& query = in[0].shape();
  const Shape& key = in[1].shape();
  const Layout work = split_of_queries(p, in[0]);
  const DeviceGroup heads = p.mesh().group(work.of(query[2].axis));
  const MeshMask ring =
      p.sharding().options().uses_ring ? work.of(query[1].axis) & p.sharding().context() : 0;
  const bool splits_key_heads = key[2].size % heads.size() == 0;

  Layout keys = work.only({key[0]});
  keys.assign(ring, key[1].axis).assign(splits_key_heads ? heads.mask : 0, key[2].axis);
  Tensors operands;
  for (int i = 0; i < std::ssize(in); ++i) {
    const bool is_of_keys = in[i].shape().has(key[1].axis);
    operands.push_back(p.operand(in[i], work, (is_of_keys ? keys : work).only(in[i].shape())));
  }
  if (!splits_key_heads) {
    for (const int i : {1, 2}) operands[i] = own_key_heads(operands[i], query[2].size, heads);
  }
  op::Attention own = std::get<op::Attention>(first.node().op);
  own.ring = p.mesh().group(ring);
  own.split = split_of_row(p, key[1].size, p.mesh().size(work.of(query[1].axis)));
  const Tensors results = emit(own, operands);
  for (const int i : {0, 1}) p.bind(first.sibling(i), results[i], work);
}

}  // namespace weft
