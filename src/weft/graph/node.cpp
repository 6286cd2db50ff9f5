#include "weft/graph/node.h"

#include <atomic>
#include <type_traits>

#include "weft/base/error.h"
#include "weft/graph/type_rules.h"

namespace weft {
namespace {

std::atomic<int64_t> node_count{0};

}  // namespace

const TensorType& Tensor::type() const { return node_->types[index_]; }

std::string_view name_of(const Op& operation) {
  return std::visit([](const auto& kind) { return kind.kName; }, operation);
}

bool is_composite(const Op& operation) {
  return std::visit(
      []<typename Kind>(const Kind&) { return std::is_base_of_v<op::Composite, Kind>; }, operation);
}

Tensors emit(Op operation, Tensors inputs, Where where) {
  std::vector<TensorType> types =
      checked(name_of(operation), inputs, where, [&] { return infer_types(operation, inputs); });
  const auto node = std::make_shared<const Node>(
      Node{std::move(operation), std::move(inputs), std::move(types), node_count++});
  Tensors results;
  for (int i = 0; i < std::ssize(node->types); ++i) results.emplace_back(node, i);
  return results;
}

int64_t next_node_order() { return node_count; }

void fail_operation(std::string_view operation, std::string_view reason,
                    std::span<const Tensor> operands, Where where) {
  Strings types;
  for (const Tensor& operand : operands) types.push_back(operand.type().to_string());
  const std::string layer(current_provenance().layer);
  fail("{}:{}: {}({}): {}{}", where.file, where.line, operation, join(types, ", "), reason,
       layer.empty() ? "" : " (in " + layer + ")");
}

}  // namespace weft
