// An all-reduce can move past any linear operation whose other operands are the same on all of its
// devices. It leaves the loop if every path from it to a total is made of those.

#include <algorithm>
#include <set>

#include "weft/graph/collectives.h"
#include "weft/graph/function.h"
#include "weft/graph/ops.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

// What is known of a value along one mesh axis.
struct Flow {
  std::set<const Node*> sums;  // The all-reduces in whose results it is linear.
  bool varies = true;          // It may differ between the devices.
  bool is_zero = false;
};
using Flows = std::vector<Flow>;

// Finds the all-reduces that can be deferred along one mesh axis.
class SumTracer {
 public:
  SumTracer(MeshMask axis, const BufferLayouts& layouts) : axis_(axis), layouts_(layouts) {}

  Flows trace_all(const Tensors& totals) {
    while (true) {
      const size_t before = staying_.size();
      Flows flows = trace(totals, {});
      if (staying_.size() == before) return flows;
    }
  }

 private:
  using Known = std::unordered_map<Tensor, Flow, TensorHash>;

  Flows trace(const Tensors& outputs, Known known) {
    for (const Tensor& first : schedule(outputs)) {
      const Node& node = first.node();
      const Flows operands = looked_up_in(known, node.inputs);
      const auto* scan = node.as<op::Scan>();
      Flows results = scan != nullptr ? of_loop(*scan, operands)
                                      : Flows(node.types.size(), of_node(node, operands));
      results[0].is_zero = is_zeros(first);
      for (int i = 0; i < std::ssize(results); ++i) known.emplace(first.sibling(i), results[i]);
    }
    return looked_up_in(known, outputs);
  }

  void keep_in_place(const Flow& flow) { staying_.insert(flow.sums.begin(), flow.sums.end()); }

  // Whether a carried value is only ever added to.
  static bool accumulates(const op::Scan& scan, int carry) {
    const Function& body = *scan.body;
    const Tensor& total = body.inputs[scan.constants + carry];
    const Tensor& next = body.outputs[carry];
    if (!next.node().applies(Fn::kAdd) || next.node().inputs[0] != total) return false;
    return uses_of(total, body.outputs) + uses_of(next, body.outputs) == 2;
  }

  Flows of_loop(const op::Scan& scan, const Flows& operands) {
    const Function& body = *scan.body;
    Known inputs;
    for (int i = 0; i < std::ssize(operands); ++i) {
      keep_in_place(operands[i]);
      const int carry = i - scan.constants;
      const bool is_carried = carry >= 0 && carry < scan.carries;
      inputs[body.inputs[i]] = {
          .varies = is_carried || operands[i].varies,
          .is_zero = is_carried && operands[i].is_zero && accumulates(scan, carry)};
    }
    Flows results = trace(body.outputs, inputs);
    for (int i = 0; i < std::ssize(results); ++i) {
      results[i].is_zero = false;
      // Devices may count a counted loop's steps differently.
      if (scan.usual_steps ||
          (i < scan.carries && !inputs.at(body.inputs[scan.constants + i]).is_zero)) {
        keep_in_place(results[i]);
        results[i] = {};
      }
    }
    return results;
  }

  bool is_along_axis(const Node& node) const {
    return std::visit(
        [&](const auto& kind) {
          if constexpr (requires { kind.group.mask; }) return (kind.group.mask & axis_) != 0;
          return false;
        },
        node.op);
  }

  // Whether the node is linear in the operands that come from all-reduces.
  bool is_linear(const Node& node, const Flows& in) const {
    const auto is_summed = [](const Flow& flow) { return !flow.sums.empty(); };
    const auto is_term = [&](const Flow& flow) { return is_summed(flow) || flow.is_zero; };
    const auto is_factor = [&](const Flow& flow) { return !is_summed(flow) && !flow.varies; };
    const auto is_matmul = [&] { return is_factor(in[0]) || is_factor(in[1]); };
    if (const auto* elementwise = node.as<op::Elementwise>()) {
      const Fn fn = elementwise->fn;
      return fn == Fn::kAdd || fn == Fn::kSubtract ? std::ranges::all_of(in, is_term)
             : fn == Fn::kMultiply                 ? is_matmul()
             : fn == Fn::kDivide
                 ? is_factor(in[1])
                 : fn == Fn::kSelect && is_factor(in[0]) && is_term(in[1]) && is_term(in[2]);
    }
    if (const auto* reduction = node.as<op::Reduce>())
      return reduction->kind == op::Reduce::Kind::kSum;
    if (node.is<op::Dot>()) return is_matmul();
    if (node.is<op::Join>()) return std::ranges::all_of(in, is_term);
    if (node.is<op::Slice>()) return is_factor(in[1]);
    if (node.is<op::UpdateSlice>()) return is_term(in[0]) && is_term(in[1]) && is_factor(in[2]);
    if (node.is<op::Collective, op::Split>()) return !is_along_axis(node);
    return node.is<op::Convert, op::Reshape, op::Broadcast, op::Label, op::Cut>();
  }

  Flow of_node(const Node& node, const Flows& operands) {
    if (const auto* input = node.as<op::Input>())
      return {.varies = (found_or(layouts_, input->name).split() & axis_) != 0};
    Flow result = {.varies = false};
    for (const Flow& operand : operands) {
      result.varies |= operand.varies;
      result.sums.insert(operand.sums.begin(), operand.sums.end());
    }
    if (!result.sums.empty() && !is_linear(node, operands)) {
      keep_in_place(result);
      result.sums.clear();
    }
    if (!is_along_axis(node) || node.is<op::Vary>()) return result;
    const auto* collective = node.as<op::Collective>();
    const bool is_sum = node.is_collective(op::Collective::Kind::kAllReduce);
    if (is_sum && is_float(node.types[0].dtype) && !staying_.contains(&node)) result.sums = {&node};
    result.varies =
        !is_sum && (collective == nullptr || !collective->joins() || collective->splits());
    return result;
  }

  MeshMask axis_;
  const BufferLayouts& layouts_;
  std::set<const Node*> staying_;
};

}  // namespace

std::vector<OwedSum> with_deferred_all_reduces(const Tensors& totals, const BufferLayouts& layouts,
                                               const Mesh& mesh) {
  std::vector<OwedSum> owed;
  for (const Tensor& total : totals) owed.push_back({total, 0, total.dtype()});
  Tensors parts = totals;
  // One axis at a time, since each changes what the next finds.
  for (const MeshMask axis : bits_of(mesh.all())) {
    const Flows flows = SumTracer(axis, layouts).trace_all(parts);
    std::set<const Node*> leaving;
    for (size_t i = 0; i < flows.size(); ++i) {
      for (const Node* sum : flows[i].sums) {
        leaving.insert(sum);
        const DType dtype = sum->types[0].dtype;
        if (owed[i].partial == 0 || size_of(dtype) > size_of(owed[i].dtype)) owed[i].dtype = dtype;
        owed[i].partial |= axis;
      }
    }
    if (leaving.empty()) continue;
    parts = rewrite_all({{}, parts}, [&](const Node& node, const Tensors& inputs) {
              if (!leaving.contains(&node)) return emit(node.op, inputs);
              const MeshMask rest = node.as<op::Collective>()->group.mask & ~axis;
              return Tensors{all_reduce(inputs[0], mesh.group(rest))};
            }).outputs;
  }
  for (size_t i = 0; i < parts.size(); ++i) owed[i].part = parts[i];
  return owed;
}

}  // namespace weft
