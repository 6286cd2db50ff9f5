// Differentiates a loop: the forward loop also stacks the values that the remat policy keeps, and
// a loop in the other direction recomputes the rest from them.
#include <algorithm>
#include <memory>

#include "weft/graph/function.h"
#include "weft/graph/gradient_rules.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

// The random draws behind a value that follows from those and constants alone, as dropout's mask
// does. Nothing for any other value.
std::optional<int> draws_behind(const Node& node) {
  if (node.is<op::RandomUniform, op::Constant>()) return node.is<op::RandomUniform>() ? 1 : 0;
  if (!node.is<op::Elementwise, op::Broadcast, op::Convert, op::Vary>()) return std::nullopt;
  int draws = 0;
  for (const Tensor& input : node.inputs) {
    const std::optional<int> more = draws_behind(input.node());
    if (!more) return std::nullopt;
    draws += *more;
  }
  return draws;
}

bool is_narrow_dot(const Node& node) {
  const auto* dot = node.as<op::Dot>();
  return dot != nullptr && is_scaled(dot->left);
}

// Whether it is an 8-bit matmul's sums, scaled and narrowed. The float32 ones are twice as large.
bool is_rescaled_result(const Node& node) {
  if (!node.is<op::Convert>()) return false;
  const Node* step = &node.inputs[0].node();
  while (step->applies(Fn::kMultiply)) step = &step->inputs[0].node();
  return is_narrow_dot(*step);
}

// `inputs` are those that the backward pass has in any case.
bool keeps(const RematPolicy& policy, const Node& node, const TensorSet& inputs) {
  if (policy.keep_everything) {
    if (is_rescaled_result(node)) return true;
    // These cost less to make again than to store; and to keep what was gathered would undo
    // sharding.
    const bool is_gather = node.is_collective(op::Collective::Kind::kAllGather);
    const bool is_part_of_input = node.is<op::Slice>() && inputs.contains(node.inputs[0]);
    return !is_gather && !is_part_of_input && draws_behind(node).value_or(0) == 0 &&
           !node.is<op::Constant, op::Iota, op::Broadcast, op::Reshape, op::Label, op::StopGradient,
                    op::DeviceIndex, op::Vary, op::Split, op::Convert, op::Join>();
  }
  const auto* label = node.as<op::Label>();
  return label != nullptr &&
         (label->remat_name == kAlwaysKept || contains(policy.kept_names, label->remat_name));
}

// The operands of 8-bit matmuls, and the steps of their rounding. Codes would be kept as float32,
// and those of gathered weights would undo sharding, so they are made again.
TensorSet roundings_behind(const Tensors& gradients) {
  TensorSet found;
  Tensors nodes = schedule(gradients);
  std::ranges::reverse(nodes);
  for (const Tensor& first : nodes) {
    if (!is_narrow_dot(first.node()) && !found.contains(first)) continue;
    for (const Tensor& input : first.node().inputs) {
      if (input.node().is<op::Elementwise>()) found.insert(input);
    }
  }
  return found;
}

bool is_offloaded(const RematPolicy& policy, const Tensor& residual) {
  const auto* label = residual.node().as<op::Label>();
  return contains(policy.offloaded_names, label == nullptr ? kIterationInput : label->remat_name);
}

// The gradient of a slice is zero elsewhere, so only that slice of the total is touched.
Tensor added_in_place(const Tensor& total, const Tensor& term) {
  const auto* update = term.node().as<op::UpdateSlice>();
  const Tensors& in = term.node().inputs;
  if (update == nullptr || !is_zeros(in[0])) return total + term;
  return update_slice(total, update->axis,
                      slice(total, in[1].shape().dim(update->axis), in[2]) + in[1], in[2]);
}

// One iteration, traced forward and backward on the body's own inputs.
class ScanDerivative {
 public:
  ScanDerivative(op::Scan scan, const std::vector<bool>& wanted) : scan_(std::move(scan)) {
    const Function& body = *scan_.body;
    Tensors sources;
    for (int i = 0; i < std::ssize(body.inputs); ++i) {
      // A carried value can pick up a dependence in any iteration.
      if (is_carry(i) ? is_float(body.inputs[i].dtype()) : wanted[i]) {
        differentiated_.push_back(i);
        sources.push_back(body.inputs[i]);
      }
    }
    const Linearized linear = linearize(body.outputs, sources);
    outputs_ = linear.outputs;
    const int64_t backward_start = next_node_order();
    for (const Tensor& output : outputs_) {
      cotangents_.push_back(is_float(output.dtype()) ? input("", output.type()) : Tensor());
    }
    gradients_ = linear.pullback(cotangents_);
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!gradients_[i]) gradients_[i] = zeros(sources[i].type());
    }
    find_residuals(backward_start);
  }

  // The loop's results, then a stack for each residual.
  Tensors forward(const Tensors& inputs) const {
    Loop loop(scan_.steps, scan_.remat, scan_.reverse);
    const Tensors entered = loop.enter_like(scan_, inputs);
    Tensors values = outputs_;
    for (const Tensor& residual : residuals_)
      values.push_back(is_offloaded(scan_.remat, residual) ? to_host(residual) : residual);
    return loop.finish_like(scan_, entered, call({scan_.body->inputs, values}, entered));
  }

  Tensors backward(const Tensors& inputs, const Tensors& forward_results,
                   const Tensors& cotangents) const {
    Loop loop(scan_.steps, scan_.remat, !scan_.reverse);
    TensorMap bound;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (is_carry(i)) continue;
      bound[scan_.body->inputs[i]] = i < scan_.constants ? inputs[i] : loop.slice(inputs[i]);
    }
    for (size_t i = 0; i < residuals_.size(); ++i) {
      const Tensor kept = loop.slice(forward_results[outputs_.size() + i]);
      bound[residuals_[i]] = is_offloaded(scan_.remat, residuals_[i]) ? to_device(kept) : kept;
    }
    Tensors carried(inputs.size());
    for (int i = 0; i < std::ssize(cotangents_); ++i) {
      if (!cotangents_[i]) continue;
      const Tensor& given = cotangents[i];
      const Tensor zero = zeros(cotangents_[i].type());
      bound[cotangents_[i]] = i < scan_.carries
                                  ? carried[scan_.constants + i] = loop.carry(given ? given : zero)
                                  : (given ? loop.slice(given) : zero);
    }
    const Tensors gradients = replay(gradients_, std::move(bound));
    for (size_t n = 0; n < gradients.size(); ++n) {
      const int i = differentiated_[n];
      if (i < scan_.constants) {
        carried[i] = loop.carry(zeros(inputs[i].type()));
        loop.set_next(carried[i], added_in_place(carried[i], gradients[n]));
      } else if (is_carry(i)) {
        loop.set_next(carried[i], gradients[n]);
      } else {
        loop.collect(gradients[n]);
      }
    }
    loop.finish();
    Tensors results(inputs.size());
    for (size_t n = 0; n < gradients.size(); ++n) {
      const int i = differentiated_[n];
      results[i] = carried[i] ? loop.last(carried[i]) : loop.stacked(gradients[n]);
    }
    return results;
  }

 private:
  bool is_carry(int operand) const {
    return operand >= scan_.constants && operand < scan_.constants + scan_.carries;
  }

  // Walks back from the gradients until it meets values that are kept.
  void find_residuals(int64_t backward_start) {
    const auto first_carry = scan_.body->inputs.begin() + scan_.constants;
    const TensorSet carries(first_carry, first_carry + scan_.carries);
    const TensorSet constants(scan_.body->inputs.begin(), first_carry);
    const TensorSet roundings =
        scan_.remat.keep_everything ? roundings_behind(gradients_) : TensorSet();
    TensorSet found;
    schedule(gradients_, [&](const Tensor& value) {
      const Node& node = value.node();
      const bool is_kept = node.is<op::Input>()
                               ? carries.contains(value)
                               : node.order < backward_start && !roundings.contains(value) &&
                                     keeps(scan_.remat, node, constants);
      if (is_kept && found.insert(value).second) residuals_.push_back(value);
      return is_kept;
    });
  }

  op::Scan scan_;
  std::vector<int> differentiated_;  // The operands that gradients_ belong to.
  Tensors outputs_;
  Tensors cotangents_;
  Tensors gradients_;
  Tensors residuals_;
};

}  // namespace

Linearized linearize_scan(const op::Scan& scan, const Tensors& inputs,
                          const std::vector<bool>& wanted) {
  const auto derivative = std::make_shared<const ScanDerivative>(scan, wanted);
  const Tensors results = derivative->forward(inputs);
  return {Tensors(results.begin(), results.begin() + std::ssize(scan.body->outputs)),
          [derivative, inputs, results](const Tensors& cotangents) {
            return derivative->backward(inputs, results, cotangents);
          }};
}

}  // namespace weft
