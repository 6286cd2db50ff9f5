#include "support/program_facts.h"

#include <cmath>

namespace weft::testing {

void for_each_node(const Function& function, const std::function<void(const Node&, int64_t)>& visit,
                   int64_t times) {
  for (const Tensor& first : schedule(function.outputs)) {
    visit(first.node(), times);
    if (const auto* scan = first.node().as<op::Scan>())
      for_each_node(
          *scan->body, visit,
          times * (scan->usual_steps ? std::llround(*scan->usual_steps) : scan->steps.size));
  }
}

double multiply_adds(const Program& program) {
  int64_t total = 0;
  for_each_node(program.function(), [&](const Node& node, int64_t times) {
    const auto shape = [&](int operand) { return node.inputs[operand].shape(); };
    if (const auto* product = node.as<op::Dot>()) {
      total += times * node.types[0].shape.elements() * shape(0).only(product->axes).elements();
    } else if (node.is<op::Attention, op::AttentionGrad>()) {
      total += times * shape(0).elements() * shape(1)[1].size * (node.is<op::Attention>() ? 2 : 5);
    } else if (node.is<op::GroupedDot, op::GroupedOuter>()) {
      total += times * shape(0).elements() * node.types[0].shape.back().size;
    } else if (node.is<op::CrossEntropy>()) {
      total += times * shape(2).elements() * shape(1).elements() * 3;
    }
  });
  return static_cast<double>(total);
}

}  // namespace weft::testing
