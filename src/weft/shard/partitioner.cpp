#include "weft/shard/partitioner.h"

#include <utility>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"
#include "weft/graph/ragged_exchange.h"
#include "weft/shard/operation_rules.h"
#include "weft/shard/passes.h"

namespace weft {

namespace {

// What a label asks of a layer's matmul plus its adapter's, it asks of each.
Tensors with_summed_matmuls(const Tensor& value) {
  const Tensors& terms = value.node().inputs;
  const auto is_matmul = [](const Tensor& x) { return x.node().is<op::Dot, op::QuantizedDot>(); };
  if (!value.node().applies(Fn::kAdd) || !is_matmul(terms[0])) return {value};
  if (is_matmul(terms[1])) return {value, terms[0], terms[1]};
  // The adapters of a mixed batch come whole, by a label of their own.
  const auto* label = terms[1].node().as<op::Label>();
  const bool is_whole = label != nullptr && label->logical_axes == Strings(value.shape().rank());
  return is_whole ? Tensors{value, terms[0]} : Tensors{value};
}

}  // namespace

void Partitioner::bind(const Tensor& whole, Tensor part, const Layout& layout, MeshMask varying) {
  if (part.shape() != local_shape(whole.shape(), layout)) {
    fail("the part of {} from {} is {}, which its layout does not give", whole.type().to_string(),
         name_of(whole.node().op), part.type().to_string());
  }
  values_[whole] = {layout, std::move(part), varying | (is_float(whole.dtype()) ? inherited_ : 0)};
}

void Partitioner::bind_like_operand(const Tensor& whole) {
  const Tensor& operand = whole.node().inputs[0];
  const Layout layout = allowed(layout_of(operand).only(whole.shape()), whole.shape());
  const MeshMask varying = values_.at(operand).varying;
  bind(whole, emit(whole.node().op, {copy(operand, layout, varying)})[0], layout, varying);
}

Program Partitioner::program(const NamedTensors& outputs) {
  Tensors values;
  for (const auto& [name, value] : outputs) values.push_back(value);
  partition(values);  // Together, so that they keep their order.
  NamedTensors parts;
  for (const auto& [name, value] : outputs) {
    const Layout layout = buffer_layout(name);
    // A value cannot be split once it is on the host.
    const bool moves_first = value.node().is<op::Transfer>() && layout_of(value) != layout;
    parts[name] = moves_first ? emit(value.node().op, {part(value.node().inputs[0], layout)})[0]
                              : part(value, layout);
  }

  Program own(parts);
  if (mesh().devices() == 1) return own;
  verify_replication(parts, buffers_, mesh());
  const Target& target = sharding_.target();
  const Function plain = rewrite_all(own.function(), [&](const Node& node, const Tensors& inputs) {
    const auto* exchange = node.as<op::RaggedAllToAll>();
    if (exchange != nullptr && !target.has_ragged_all_to_all)
      return Tensors{padded_all_to_all(*exchange, inputs)};
    // Vary matters only to differentiation.
    return node.is<op::Vary>() ? inputs : emit(node.op, inputs);
  });
  Function finished = expand_rings(plain);
  if (target.prefetches_gathers) finished = prefetch_gathers(finished);
  if (target.buckets_collectives) finished = bucket_collectives(finished);
  return own.with_outputs(finished.outputs);
}

void Partitioner::partition(const Tensors& outputs) {
  const Tensors nodes =
      schedule(outputs, [&](const Tensor& value) { return values_.contains(value); });
  for (const Tensor& first : nodes) {
    if (const std::optional<Layout> layout = labelled(first)) {
      for (const Tensor& value : with_summed_matmuls(first.node().inputs[0]))
        hints_.emplace(value, *layout);
    }
  }
  for (const Tensor& first : nodes) {
    const MeshMask before = std::exchange(inherited_, inherited_by(first));
    const AttributedTo source(first.node().provenance);
    partition_node(*this, first);
    inherited_ = before;
  }
}

MeshMask Partitioner::inherited_by(const Tensor& first) const {
  if (!microbatch_ || first.shape().has(microbatch_->rows)) return 0;
  MeshMask mask = 0;
  for (const Tensor& operand : first.node().inputs) mask |= varying(operand);
  return mask;
}

std::optional<Layout> Partitioner::labelled(const Tensor& whole) const {
  const auto* label = whole.node().as<op::Label>();
  if (label == nullptr || label->logical_axes.empty()) return std::nullopt;
  return allowed(sharding_.layout(whole.shape(), label->logical_axes), whole.shape());
}

Tensor Partitioner::part(const Tensor& whole, const Layout& layout) {
  partition({whole});
  return copy(whole, layout, is_float(whole.dtype()) ? inherited_ : 0);
}

Tensor Partitioner::operand(const Tensor& whole, const Layout& work,
                            const std::optional<Layout>& layout) {
  const Layout own = layout.value_or(work.only(whole.shape()));
  return copy(whole, own, is_float(whole.dtype()) ? (work.split() & ~own.split()) | inherited_ : 0);
}

Tensor Partitioner::copy(const Tensor& whole, const Layout& layout, MeshMask varying) {
  const Value value = values_.at(whole);
  for (const Copy& known : value.copies) {
    if (known.layout == layout && known.varying == varying) return known.part;
  }
  if ((value.varying & ~varying) != 0) {
    fail("in a pipeline, a weight can only be used together with the batch: {}",
         whole.type().to_string());
  }
  Tensor made;
  if (varying != value.varying) {
    made = vary(copy(whole, layout, value.varying), mesh().group(varying & ~value.varying));
  } else if (value.part) {
    made = reshard(value.part, whole.shape(), value.layout, layout, mesh());
  } else {
    const MeshMask before = std::exchange(inherited_, value.varying);
    const AttributedTo source(whole.node().provenance);
    made = pointwise_part(*this, whole, layout);
    inherited_ = before;
  }
  values_.at(whole).copies.push_back({layout, varying, made});
  return made;
}

Layout Partitioner::allowed(Layout layout, const Shape& shape) const {
  if (!microbatch_) return layout;
  layout.clear(mesh().mask({"stage"}) | layout.of(microbatch_->rows) | inherited_);
  if (shape.has(microbatch_->rows)) layout.assign(microbatch_->row_axes, microbatch_->rows);
  return layout;
}

Shape Partitioner::local_shape(const Shape& whole, const Layout& layout) const {
  Shape shape = layout.local_shape(whole, mesh());
  if (!microbatch_ || !shape.has(microbatch_->rows)) return shape;
  return shape.replaced(microbatch_->rows, {microbatch_->rows(microbatch_->size)});
}

Tensor Partitioner::start(const Dim& whole, const Layout& layout) const {
  const DeviceGroup group = mesh().group(layout.of(whole.axis));
  const Tensor own = device_index(group) * static_cast<double>(ceil_div(whole.size, group.size()));
  return microbatch_ && whole.axis == microbatch_->rows ? own + microbatch_->first_row : own;
}

Tensor Partitioner::masked(const Tensor& part, const Shape& whole, const Layout& layout) const {
  Tensor result = part;
  for (const Dim& dim : whole) {
    if (dim.size % mesh().size(layout.of(dim.axis)) == 0) continue;
    const Tensor index = iota(part.shape().dim(dim.axis)) + start(dim, layout);
    result =
        broadcast_to(select(less(index, static_cast<double>(dim.size)), result, 0), part.shape());
  }
  return result;
}

}  // namespace weft
