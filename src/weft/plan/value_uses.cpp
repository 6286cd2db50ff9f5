#include "weft/plan/fusion_rules.h"

#include <algorithm>

#include "weft/base/text.h"
#include "weft/nn/parameters.h"

namespace weft::plan {
namespace {

bool lies_on_host(const Tensor& x, const Dataflow& flow) {
  if (const auto* transfer = x.node().as<op::Transfer>()) return transfer->to_host;
  const auto* scan = x.node().as<op::Scan>();
  return scan != nullptr && lies_on_host(flow.source(scan->body->outputs[x.index()]), flow);
}

}  // namespace

ValueUses::ValueUses(const Program& program) {
  for (const std::string& name : program.input_names()) {
    const TensorType& type = program.buffer_types().at(name);
    const bool is_weight = name.starts_with(kParameterGroup + std::string("/"));
    if (is_weight) weight_shapes_.push_back(type.shape);
    const bool is_state = contains(program.output_names(), name);
    inputs_.push_back({type.bytes(),
                       program.is_on_host(name) ? Use::kHost
                       : is_weight              ? Use::kWeights
                       : is_state               ? Use::kOptimizer
                                                : Use::kWorking,
                       true});
  }
}

Use ValueUses::of_result(const Tensor& x, Activity writer, const Dataflow& flow) const {
  if (lies_on_host(x, flow)) return Use::kHost;
  if (is_transfer(writer)) return Use::kCommunication;
  const bool is_like_a_weight =
      std::ranges::find(weight_shapes_, x.shape()) != weight_shapes_.end();
  if (is_like_a_weight && !x.node().is<op::Convert>()) return Use::kGradients;
  const auto* scan = x.node().as<op::Scan>();
  if (scan == nullptr || x.index() < scan->carries) return Use::kWorking;
  return scan->reverse ? Use::kGradients : Use::kActivations;
}

std::optional<Use> ValueUses::between_layers(const Node& barrier, int operand,
                                             const Dataflow& flow) {
  if (barrier.provenance.pass == Provenance::Pass::kForward) return std::nullopt;
  Tensor x = flow.source(barrier.inputs[operand]);
  while (x.node().is<op::Barrier>()) x = flow.source(x.node().inputs[x.index()]);
  const Provenance::Pass pass = x.node().provenance.pass;
  if (pass == Provenance::Pass::kRecomputed) return std::nullopt;
  return pass == Provenance::Pass::kForward ? Use::kActivations : Use::kGradients;
}

}  // namespace weft::plan
