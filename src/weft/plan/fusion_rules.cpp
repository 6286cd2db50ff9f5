#include "weft/plan/fusion_rules.h"

#include <algorithm>
#include <map>

#include "weft/graph/ops.h"
#include "weft/graph/type_rules.h"

namespace weft::plan {

FusionRules::FusionRules(const Dataflow& flow, const Manner& manner)
    : flow_(flow), manner_(manner) {
  for (const Tensor& first : flow.nodes()) {
    const auto* scan = first.node().as<op::Scan>();
    has_counted_loops_ |= scan != nullptr && scan->usual_steps.has_value();
  }
}

bool FusionRules::is_fusible(const Tensor& first) const {
  const Node& node = first.node();
  if (node.is<op::Gather>()) {
    const Tensors& readers = flow_.readers(first);
    return manner_.is_gpu && readers.size() == 1 && readers[0].node().is<op::Reduce>();
  }
  if (node.is<op::Dot>()) return manner_.fuses_matmuls || manner_.is_gpu;
  // XLA is given an update of zeros at a known place as a pad.
  if (node.is<op::UpdateSlice>())
    return manner_.is_xla && is_zeros(node.inputs[0]) && node.inputs[2].node().is<op::Constant>();
  return node.is<op::Constant, op::Iota, op::DeviceIndex, op::Elementwise, op::Convert,
                 op::Broadcast, op::FoldIn, op::RandomUniform>() ||
         (manner_.is_xla && node.is<op::Slice, op::Split, op::Cut, op::Join>());
}

// A matmul has bandwidth to spare.
double FusionRules::repeatable_bytes(const Tensor& x) const {
  constexpr double kScalars = 1024;
  constexpr double kSlack = 1.05;
  if (!manner_.is_xla) return kScalars;
  const bool feeds_matmuls = std::ranges::all_of(
      flow_.readers(x), [](const Tensor& reader) { return reader.node().is<op::Dot>(); });
  return kScalars + (feeds_matmuls && manner_.fuses_matmuls ? 2 : 1) * kSlack *
                        static_cast<double>(flow_.bytes_of(x));
}

// The members' parts lie end to end, so the joined axis must come first.
bool FusionRules::is_gathered_crosswise(const Tensor& x) const {
  const auto* collective = x.node().as<op::Collective>();
  if (!manner_.is_gpu || collective == nullptr ||
      collective->kind != op::Collective::Kind::kAllGather)
    return false;
  const Axis joined = collective->routes[x.index()].joined.axis;
  return x.shape().stride(joined) * x.shape().size(joined) < x.shape().elements();
}

bool FusionRules::needs_own_layout(const Node& node) {
  const auto* dot = node.as<op::Dot>();
  if (dot == nullptr) return node.is<op::Kernel>();
  return DotAxes(node.inputs[0].shape(), node.inputs[1].shape(), dot->axes).batch.elements() > 1;
}

// Their paths meet again, with only elementwise work on the way.
bool FusionRules::stays_in_one_kernel(const Tensor& x) const {
  constexpr size_t kLongest = 64;
  if (!manner_.is_xla) return false;
  std::map<int64_t, Tensor> frontier = {{x.node().order, x}};
  for (size_t passed = 0; passed < kLongest; ++passed) {
    const Tensor value = frontier.extract(frontier.begin()).mapped();
    if (flow_.is_output(value)) return false;
    for (const Tensor& reader : flow_.readers(value)) {
      if (!reader.node().is<op::Elementwise, op::Convert, op::Join>()) return false;
      frontier.emplace(reader.node().order, reader);
    }
    if (frontier.size() <= 1) return true;
  }
  return false;
}

Tensors FusionRules::epilogue_of(const Tensor& matmul) const {
  Tensors chain = {matmul};
  while (!flow_.is_output(chain.back()) && flow_.readers(chain.back()).size() == 1) {
    const Tensor& reader = flow_.readers(chain.back())[0];
    if (!extends_epilogue(reader.node(), chain.back(), matmul)) break;
    chain.push_back(reader);
  }
  while (flow_.bytes_of(chain.back()) > flow_.bytes_of(matmul)) chain.pop_back();
  return chain;
}

// The latency-hiding scheduler ends an all-reduce as late as it can, and hides collectives behind
// matmuls that nothing needs yet. For one GPU, XLA takes the order that needs the least memory.
// Where layers have loops that is the depth-first one, since the others fill those loops' buffers
// early.
bool FusionRules::waits_for_its_reader(const Node& node) const {
  if (const auto* collective = node.as<op::Collective>()) return collective->sums();
  return node.is<op::Dot>() &&
         (manner_.hides_latency ||
          (has_counted_loops_ && node.provenance.pass == Provenance::Pass::kBackward));
}

void FusionRules::describe_for_gpu(const Tensor& first, Kernel& kernel) const {
  const Node& node = first.node();
  const TensorType& type = node.types[0];
  kernel.waits = waits_for_its_reader(node);
  const CollectiveKind kind = {kernel.task.activity, kernel.task.group, type.dtype};
  if (kernel.task.activity == Activity::kAllGather) {
    // Those for a later layer get their place in gpu_schedule.cpp.
    const auto is_barrier = [](const Tensor& reader) { return reader.node().is<op::Barrier>(); };
    bool is_prefetch = true;
    for (int i = 0; i < std::ssize(node.types); ++i)
      is_prefetch &= std::ranges::all_of(flow_.readers(first.sibling(i)), is_barrier);
    if (!is_prefetch) kernel.combines_as = kind;
  } else if (kernel.task.activity == Activity::kAllReduce) {
    kernel.combines_as = kind;
  } else if (const auto* reduce = node.as<op::Reduce>()) {
    const Shape& operand = node.inputs[0].shape();
    kernel.elements = operand.elements();
    kernel.sums_rows = reduce->kind == op::Reduce::Kind::kSum && operand.rank() > 0 &&
                       reduce->axes == Axes{operand.back().axis};
  } else if (const auto* scatter = node.as<op::ScatterAdd>();
             scatter != nullptr && !scatter->is_unique && type.dtype == DType::kBFloat16) {
    // It adds into a float32 copy of the table, which is then narrowed.
    kernel.task.scratch_bytes = 2 * type.bytes();
    kernel.task.bytes += static_cast<double>(2 * kernel.task.scratch_bytes);
  }
}

// As in cuBLAS: a change of type, a scalar factor, and a term that is already there.
bool FusionRules::extends_epilogue(const Node& reader, const Tensor& x,
                                   const Tensor& matmul) const {
  if (reader.is<op::Convert>()) return true;
  const auto* elementwise = reader.as<op::Elementwise>();
  if (elementwise == nullptr || reader.inputs.size() != 2) return false;
  Tensor other = flow_.source(reader.inputs[flow_.source(reader.inputs[0]) == x ? 1 : 0]);
  while (other.node().is<op::Convert, op::Broadcast>())
    other = flow_.source(other.node().inputs[0]);
  if (elementwise->fn == Fn::kMultiply) return other.shape().elements() == 1;
  return elementwise->fn == Fn::kAdd &&
         (other.node().is<op::Input>() || other.node().order < matmul.node().order);
}

}  // namespace weft::plan
