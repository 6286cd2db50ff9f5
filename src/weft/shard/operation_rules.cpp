// Each rule chooses how the operation's work is split. The operands are then brought to that split,
// and a result that lacks a split axis is partial.
#include "weft/shard/operation_rules.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"
#include "weft/graph/type_rules.h"

namespace weft {
namespace {

struct NodeRules {
  void operator()(const op::Input& op) const {
    const Layout layout = p.buffer_layout(op.name);
    const TensorType type = {op.type.dtype, p.local_shape(op.type.shape, layout)};
    p.bind(first, type == op.type ? first : input(op.name, type), layout);
  }
  void operator()(const op::Constant& op) const { p.bind(first, emit(op, {})[0], {}); }
  void operator()(const op::FoldIn& op) const { run(op, {}); }
  void operator()(const OneOf<op::Iota, op::RandomUniform> auto& /*op*/) const { defer({}); }
  void operator()(const op::Broadcast& /*op*/) const { defer(splits(0)); }
  void operator()(const OneOf<op::StopGradient, op::Transfer> auto& op) const {
    run(op, splits(0));
  }
  void operator()(const op::Convert& /*op*/) const { p.bind_like_operand(first); }
  void operator()(const op::SumOfSquares& op) const { run(op, splits(0)); }
  void operator()(const op::GatedActivation& op) const { run(op, splits(0).fill_from(splits(1))); }
  void operator()(const op::Attention& /*op*/) const { partition_attention(p, first); }
  void operator()(const op::Experts& /*op*/) const { partition_experts(p, first); }
  void operator()(const op::TopK& op) const { run(op, whole_along(splits(0), last_axis(0))); }
  void operator()(const op::RunningSum& op) const { run(op, whole_along(splits(0), op.axis)); }
  void operator()(const op::Cut& op) const { run(op, whole_along(splits(0), op.axis)); }
  void operator()(const op::Join& op) const { run(op, whole_along(all_splits(), op.axis)); }
  void operator()(const op::Rotary& op) const { run(op, whole_along(splits(0), last_axis(0))); }
  void operator()(const op::Slice& op) const { run(op, whole_along(splits(0), op.window.axis)); }
  void operator()(const op::UpdateSlice& op) const { run(op, whole_along(splits(0), op.axis)); }

  // Devices that share a row all-reduce its sum of squares. Gathering the row first would repeat
  // the norm on each of them, and all-reduce its gradient where a reduce-scatter will do.
  void operator()(const op::RmsNorm& op) const {
    const Dim features = in[0].shape().back();
    const Layout work = p.allowed(splits(0), in[0].shape());
    const DeviceGroup sharers = p.mesh().group(work.of(features.axis));
    if (sharers.size() == 1 || !p.sharding().target().splits_norms)
      return run(op, whole_along(work, features.axis));
    const Tensor x = p.operand(in[0], work);
    const Tensor squares = all_reduce(sum(widened(x) * x, {features.axis}), sharers);
    const Tensor inverse = 1 / sqrt(squares / static_cast<double>(features.size) + op.epsilon);
    p.bind(first, convert(x * vary(inverse, sharers) * p.operand(in[1], work), x.dtype()), work);
  }

  void operator()(const op::Scan& op) const {
    (op.stages.rank() > 0 ? partition_pipeline : partition_loop)(p, first);
  }

  void operator()(const op::Label& op) const { run(op, p.labelled(first).value_or(splits(0))); }

  void operator()(const op::Elementwise& /*op*/) const {
    Layout work = all_splits();
    if (std::all_of(in.begin(), in.end(), [&](const Tensor& x) { return p.is_deferred(x); }))
      return defer(work);
    work = p.allowed(work, first.shape());
    p.bind(first, pointwise_part(p, first, work), work);
  }

  // An axis stays split if the reshape only renames it, or if its equal parts are those of the axis
  // that starts where it did.
  void operator()(const op::Reshape& op) const {
    const Shape& from = in[0].shape();
    const Layout given = p.allowed(splits(0), from);
    Layout source;
    Layout result;
    for (const Dim& dim : from) {
      const int64_t parts = p.mesh().size(given.of(dim.axis));
      const auto same = std::find_if(op.shape.begin(), op.shape.end(), [&](const Dim& other) {
        if (other.size * op.shape.stride(other.axis) != dim.size * from.stride(dim.axis))
          return false;
        if (other.size == dim.size) return dim.size > 1 || other.axis == dim.axis;
        return dim.size % parts == 0 && other.size % parts == 0;
      });
      if (same == op.shape.end()) continue;
      source.assign(given.of(dim.axis), dim.axis);
      result.assign(given.of(dim.axis), same->axis);
    }
    p.bind(first, emit(op::Reshape{p.local_shape(op.shape, result)}, {p.part(in[0], source)})[0],
           result);
  }

  void operator()(const op::Dot& op) const { run(op, split_of_matmul()); }

  // A scale is found over all the parts of its vector, so no mesh changes it.
  void operator()(op::QuantizedDot op) const {
    const DotAxes axes(in[0].shape(), in[1].shape(), op.axes);
    const Layout work = p.allowed(split_of_matmul(), axes.left + axes.contracted + axes.right);
    op.along_sum = p.mesh().group(work.only(axes.contracted).split());
    op.along_left = p.mesh().group(work.only(axes.left).split());
    op.along_right = p.mesh().group(work.only(axes.right).split());
    run(op, work);
  }

  // Each device that holds a head's cache writes every token to it.
  void operator()(const op::CacheWrite& op) const { run(op, splits(0)); }
  void operator()(const op::CacheRead& op) const { run(op, splits(0).fill_from(splits(1))); }
  void operator()(const op::Scatter& op) const {
    run(op, whole_along(splits(0), in[0].shape()[0].axis));
  }

  void operator()(const op::Reduce& op) const {
    Layout work = splits(0);
    for (const Axis axis : op.axes) {
      if (p.microbatch() && axis == p.microbatch()->rows)
        fail("a pipelined layer cannot reduce over the batch");
      if (op.kind == op::Reduce::Kind::kMax) work = whole_along(work, axis);
    }
    run(op, work);
  }

  // A device that lacks a row gives zeros for it, so a split table leaves a partial result.
  void operator()(const op::Gather& op) const {
    const Dim rows = in[0].shape()[0];
    const Layout work = p.allowed(splits(1).fill_from(splits(0)), first.shape());
    const Layout result = work.summed_to(first.shape());
    const Tensor picked =
        emit(op, {p.operand(in[0], work), p.operand(in[1], work) - p.start(rows, work)})[0];
    p.bind(first, p.masked(picked, first.shape(), result), result);
  }

  // Splits the vocabulary where the projection does, and the tokens on every other mesh axis.
  void operator()(op::CrossEntropy op) const {
    const Shape& tokens = in[2].shape();
    const Axis vocab = in[1].shape().without({last_axis(0)})[0].axis;
    Layout work = splits(0).only(tokens);
    work.assign(splits(1).of(vocab) & ~work.split(), vocab);
    if (tokens.rank() > 0) work.assign(p.mesh().all() & ~work.split(), tokens.back().axis);
    op.vocab_group = p.mesh().group(work.of(vocab));
    op.has_online_softmax = p.sharding().target().has_online_softmax;
    const Tensors operands = {p.operand(in[0], work), p.operand(in[1], work),
                              p.operand(in[2], work), p.operand(in[3], work.only(tokens))};
    const Tensors results = emit(op, operands);
    for (const int i : {0, 1})
      p.bind(first.sibling(i), results[i], work.only(tokens).summed_to(first.sibling(i).shape()));
  }

  // Follows the moments, which may be split further than the parameter.
  void operator()(const op::AdamUpdate& op) const { run(op, splits(2)); }

  template <typename Kind>
  void operator()(const Kind& /*op*/) const {
    fail("{} has no sharding rule; a graph is sharded before it is differentiated", Kind::kName);
  }

  Layout splits(int operand) const { return p.layout_of(in[operand]).only(in[operand].shape()); }
  Layout all_splits() const {
    Layout layout;
    for (int i = 0; i < std::ssize(in); ++i) layout.fill_from(splits(i));
    return layout;
  }

  // Where the operands want one mesh axis for different axes, the result's label decides, and
  // failing that the left operand. So FSDP gathers weights, and tensor parallelism activations.
  Layout split_of_matmul() const {
    const Layout right = splits(1);
    const Layout wanted = p.hint(first);
    Layout work = splits(0).fill_from(right).fill_from(wanted);
    for (const MeshMask axis : bits_of(right.split())) {
      const std::optional<Axis> own = right.axis_on(axis);
      if (own && own == wanted.axis_on(axis)) work.assign(axis, *own);
    }
    return work;
  }

  Axis last_axis(int operand) const { return in[operand].shape().back().axis; }
  static Layout whole_along(Layout layout, Axis axis) { return layout.clear(layout.of(axis)); }

  void defer(const Layout& layout) const { p.defer(first, p.allowed(layout, first.shape())); }

  // For operations that give zeros where their operands are padding.
  void run(const Op& operation, Layout work) const {
    Shape axes;
    for (const Tensor& operand : in) axes = axes + operand.shape().without(axes.axes());
    work = p.allowed(work, axes);
    Tensors operands;
    for (const Tensor& operand : in) operands.push_back(p.operand(operand, work));
    const Tensors results = emit(operation, operands);
    for (int i = 0; i < std::ssize(results); ++i) {
      p.bind(first.sibling(i), results[i], work.summed_to(first.sibling(i).shape()));
    }
  }

  Partitioner& p;
  const Tensor& first;
  const Tensors& in = first.node().inputs;
};

Tensor unmasked_part(Partitioner& p, const Tensor& whole, const Layout& layout) {
  const Node& node = whole.node();
  const Shape local = p.local_shape(whole.shape(), layout);
  if (node.is<op::Iota>()) return iota(local[0]) + p.start(whole.shape()[0], layout);
  if (node.is<op::Broadcast>()) return broadcast_to(p.operand(node.inputs[0], layout), local);
  Tensors operands;
  for (const Tensor& operand : node.inputs) operands.push_back(p.operand(operand, layout));
  const auto* random = node.as<op::RandomUniform>();
  if (random == nullptr) return emit(node.op, operands)[0];
  for (int i = 0; i < local.rank(); ++i)
    operands[1 + i] = operands[1 + i] + p.start(whole.shape()[i], layout);
  return emit(op::RandomUniform{local, random->whole, random->first_index}, operands)[0];
}

}  // namespace

void partition_node(Partitioner& partitioner, const Tensor& first) {
  std::visit(NodeRules{partitioner, first}, first.node().op);
}

Tensor pointwise_part(Partitioner& partitioner, const Tensor& whole, const Layout& layout) {
  return partitioner.masked(unmasked_part(partitioner, whole, layout), whole.shape(), layout);
}

}  // namespace weft
