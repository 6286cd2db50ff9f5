#include "weft/graph/autodiff.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/graph/function.h"
#include "weft/graph/gradient_rules.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

// A node that lies between the inputs and the outputs.
struct TapeEntry {
  Tensor first_result;  // Of the original node.
  std::vector<bool> wanted;
  std::function<Tensors(const Tensors&)> pullback;
  Tensors operands;  // As they were rebuilt.
};

void accumulate(TensorMap& cotangents, const Tensor& value, const Tensor& cotangent) {
  if (!cotangent) return;
  const Tensor arranged = broadcast_to(convert(cotangent, value.dtype()), value.shape());
  Tensor& total = cotangents[value];
  total = total ? total + arranged : arranged;
}

Tensor lookup(const TensorMap& map, const Tensor& key, const Tensor& otherwise = {}) {
  const auto found = map.find(key);
  return found == map.end() ? otherwise : found->second;
}

// Counted loops usually run no step. Their gradients wait until the rest of each sum is there, and
// then add to it, so that they cost no pass of their own over the constants.
class WaitingLoops {
 public:
  explicit WaitingLoops(TensorMap& cotangents) : cotangents_(cotangents) {}

  void add(const TapeEntry& entry, Tensors arriving) {
    waiting_.push_back({&entry, std::move(arriving)});
  }

  // Runs those that read a result of `source`, or with none, all.
  void run(const Node* source = nullptr) {
    for (size_t i = waiting_.size(); i-- > 0;) {
      const Tensors& read = waiting_[i].entry->first_result.node().inputs;
      if (source != nullptr &&
          std::ranges::none_of(read.begin(), read.begin() + scan_of(waiting_[i]).constants,
                               [&](const Tensor& x) { return &x.node() == source; }))
        continue;
      add_gradients(waiting_[i]);
      waiting_.erase(waiting_.begin() + static_cast<ptrdiff_t>(i));
    }
  }

 private:
  struct Waiting {
    const TapeEntry* entry;
    Tensors arriving;
  };

  static const op::Scan& scan_of(const Waiting& loop) {
    return std::get<op::Scan>(loop.entry->first_result.node().op);
  }

  void add_gradients(const Waiting& loop) {
    const Node& node = loop.entry->first_result.node();
    const AttributedTo source(Provenance{node.provenance.layer, Provenance::Pass::kBackward});
    Tensors totals;
    for (int i = 0; i < scan_of(loop).constants; ++i) {
      totals.push_back(lookup(cotangents_, node.inputs[i]));
      cotangents_.erase(node.inputs[i]);
    }
    totals = add_counted_gradients(scan_of(loop), loop.entry->operands, loop.entry->wanted,
                                   loop.arriving, std::move(totals));
    for (size_t i = 0; i < totals.size(); ++i) accumulate(cotangents_, node.inputs[i], totals[i]);
  }

  TensorMap& cotangents_;
  std::vector<Waiting> waiting_;
};

Tensors run_backward(const std::vector<TapeEntry>& tape, const Tensors& outputs,
                     const Tensors& inputs, const Tensors& seeds) {
  TensorMap cotangents;
  for (size_t i = 0; i < outputs.size(); ++i) accumulate(cotangents, outputs[i], seeds.at(i));
  WaitingLoops waiting(cotangents);
  for (auto entry = tape.rbegin(); entry != tape.rend(); ++entry) {
    const Node& node = entry->first_result.node();
    waiting.run(&node);
    Tensors arriving;
    for (int i = 0; i < std::ssize(node.types); ++i) {
      arriving.push_back(lookup(cotangents, entry->first_result.sibling(i)));
    }
    if (std::count(arriving.begin(), arriving.end(), Tensor()) == std::ssize(arriving)) continue;
    const AttributedTo source(Provenance{node.provenance.layer, Provenance::Pass::kBackward});
    const Tensors leaving = entry->pullback(arriving);
    for (size_t i = 0; i < leaving.size(); ++i) {
      if (entry->wanted[i]) accumulate(cotangents, node.inputs[i], leaving[i]);
    }
    if (const auto* scan = node.as<op::Scan>(); scan != nullptr && scan->usual_steps)
      waiting.add(*entry, std::move(arriving));
  }
  waiting.run();
  Tensors gradients;
  for (const Tensor& value : inputs) gradients.push_back(lookup(cotangents, value));
  return gradients;
}

}  // namespace

Linearized linearize(const Tensors& outputs, const Tensors& inputs) {
  const TensorSet sources(inputs.begin(), inputs.end());
  TensorSet active = sources;
  TensorMap rebuilt;
  std::vector<TapeEntry> tape;
  const auto is_source = [&](const Tensor& value) { return sources.contains(value); };
  for (const Tensor& first : schedule(outputs, is_source)) {
    const Node& node = first.node();
    Tensors operands;
    std::vector<bool> wanted;
    for (const Tensor& operand : node.inputs) {
      operands.push_back(lookup(rebuilt, operand, operand));
      wanted.push_back(active.contains(operand) && !node.is<op::StopGradient>());
    }
    const bool is_active = std::find(wanted.begin(), wanted.end(), true) != wanted.end();
    if (!is_active && operands == node.inputs) continue;
    const AttributedTo source(node.provenance);

    const Linearized linear = is_active ? linearize_node(node.op, operands, wanted)
                                        : Linearized{emit(node.op, operands), nullptr};
    for (int i = 0; i < std::ssize(node.types); ++i) {
      rebuilt[first.sibling(i)] = linear.outputs.at(i);
      if (is_active && is_float(node.types[i].dtype)) active.insert(first.sibling(i));
    }
    if (is_active) tape.push_back({first, std::move(wanted), linear.pullback, operands});
  }

  Linearized result;
  for (const Tensor& value : outputs) result.outputs.push_back(lookup(rebuilt, value, value));
  result.pullback = [tape = std::move(tape), outputs, inputs](const Tensors& seeds) {
    return run_backward(tape, outputs, inputs, seeds);
  };
  return result;
}

ValueAndGradients value_and_gradients(const Tensors& outputs, const Tensors& inputs) {
  if (outputs.at(0).type() != TensorType{DType::kFloat32, {}}) {
    fail("a loss must be a float32 scalar, not {}", outputs[0].type().to_string());
  }
  const Linearized linear = linearize(outputs, inputs);
  Tensors seeds(outputs.size());
  seeds[0] = scalar(1);
  Tensors gradients = linear.pullback(seeds);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i]) gradients[i] = zeros(inputs[i].type());
  }
  return {linear.outputs, gradients};
}

}  // namespace weft
