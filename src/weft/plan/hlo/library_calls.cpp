#include "weft/plan/hlo/library_calls.h"

#include <cmath>

#include "weft/base/text.h"
#include "weft/plan/hlo/fields.h"
#include "weft/plan/hlo/matmuls.h"
#include "weft/plan/operation_work.h"

namespace weft::plan::hlo {
namespace {

Task grouped_task(const Shape& left, const Shape& right, const Shape& result,
                  Assumptions& assumptions) {
  assumptions.insert(kEvenGroups);
  return matmul_task(grouped_matmul(left, right, result));
}

Task cublas_matmul(const Instruction& call) {
  const std::string_view config = call.attribute("backend_config");
  if (!mentions(config, "lhs_contracting_dimensions"))
    fail("cuBLAS's call does not say which axes it contracts");
  return matmul_task(plain_matmul(call.input(0), call.result().first_array(),
                                  list_field(config, "lhs_batch_dimensions"),
                                  list_field(config, "lhs_contracting_dimensions"),
                                  arithmetic_of(call.input(0), call.input(1), config)));
}

// With no batch, the three matrices' sizes settle the matmul's, however they are transposed.
Task matmul_by_sizes(const Shape& left, const Shape& right, const Shape& result, double count = 1) {
  const double depth = std::max(
      1.0, std::sqrt(left.elements * right.elements / std::max(1.0, result.elements * count)));
  return matmul_task(sized_matmul(count, left.elements / count / depth,
                                  right.elements / count / depth, depth,
                                  arithmetic_of(left, right, "")));
}

Task onednn_matmul(const Instruction& call) {
  const Shape& left = call.input(0);
  const Shape& result = call.result().first_array();
  const bool is_transposed = text_field(call.attribute("backend_config"), "transpose_a") == "true";
  const auto columns = static_cast<double>(std::max<int64_t>(1, result.last_size()));
  const auto depth = left.size(std::ssize(left.sizes) - (is_transposed ? 2 : 1));
  return matmul_task(sized_matmul(1, result.elements / columns, columns, static_cast<double>(depth),
                                  arithmetic_of(left, call.input(1), "")));
}

Task cudnn_convolution(const Instruction& call) {
  const Shape& result = call.result().first_array();
  if (mentions(call.target(), "BackwardInput"))
    return matmul_task(convolution_matmul(call, result, call.input(1), call.input(0)));
  if (mentions(call.target(), "BackwardFilter"))
    return matmul_task(convolution_matmul(call, call.input(0), result, call.input(1)));
  return matmul_task(convolution_matmul(call, call.input(0), call.input(1), result));
}

// Kernels that share a target are told apart by their names, less the numbers that XLA adds.
Task unknown_call(const Instruction& call) {
  const std::string_view target = call.target();
  const bool is_shared =
      target == "tpu_custom_call" || mentions(target, "triton") || target.starts_with("mosaic_gpu");
  const std::string name = excerpt(call.name.substr(0, call.name.find('.')));
  return {.unpriced = "the custom call " + excerpt(target) + (is_shared ? " (" + name + ')' : "")};
}

// A Pallas kernel's author may say what it costs.
Task mosaic_kernel(const Instruction& call, Assumptions& assumptions) {
  constexpr double kLarge = 1024;
  std::vector<const Shape*> matrices;
  for (const Operand& operand : call.operands) {
    if (operand.shape->sizes.size() >= 2) matrices.push_back(operand.shape);
  }
  const Shape& result = call.result().first_array();
  const bool is_named_grouped = mentions(call.name, "gmm") || mentions(call.name, "ragged-dot") ||
                                mentions(call.op_name(), "gmm)");
  if (is_named_grouped && matrices.size() >= 2 && matrices[0]->sizes.size() == 2 &&
      matrices[1]->sizes.size() + result.sizes.size() == 5)
    return grouped_task(*matrices[0], *matrices[1], result, assumptions);

  const std::string_view estimate =
      between(after_key(call.attribute("backend_config"), "cost_estimate"), '{', '}');
  const auto figure = [&](std::string_view key) {
    return std::max(0.0, number_field(estimate, key).value_or(0));
  };
  if (figure("flops") + figure("bytes_accessed") == 0) return unknown_call(call);
  assumptions.insert(
      "A Pallas kernel's cost_estimate is trusted, with its FLOPs as large matmuls.");
  const Shape& typical = matrices.empty() ? result : *matrices[0];
  Task task = matmul_task(sized_matmul(figure("flops") / (2 * kLarge * kLarge * kLarge), kLarge,
                                       kLarge, kLarge, arithmetic_of(typical, typical, "")));
  if (figure("flops") == 0) task = {};
  task.vector_operations = kTranscendental * figure("transcendentals");
  task.bytes = figure("bytes_accessed");
  if (figure("remote_bytes_transferred") > 0) task.unpriced = "what a Pallas kernel sends";
  return task;
}

// For each element of the first operand.
std::optional<double> library_operations(const Instruction& call) {
  const std::string_view target = call.target();
  const std::string name = to_lower(target);
  if (mentions(name, "topk") || mentions(name, "top_k") || target == "PartialReduce") {
    const Shape& picks = call.result().first_array();
    return std::min(kSort, picks.sizes.empty() ? 2 : 2 * static_cast<double>(picks.last_size()));
  }
  if (name.starts_with("__cub$") || name.starts_with("xla.gpu.ext.cub_")) return kSort;
  if (name.starts_with("cu_threefry") || name.starts_with("cuda_threefry")) return kRandom;
  if (is_one_of(target, {"X64Combine", "X64SplitLow", "X64SplitHigh"})) return 1;
  const bool is_fused =
      name.starts_with("te_") || name.starts_with("__onednn$") || name.starts_with("__cudnn$");
  if (is_fused && (mentions(name, "softmax") || mentions(name, "act_"))) return kSoftmax;
  if (is_fused && (mentions(name, "norm") || mentions(name, "quantize") || mentions(name, "amax") ||
                   mentions(name, "transpose") || mentions(name, "reorder")))
    return 4;
  return std::nullopt;
}

}  // namespace

Task library_work(const Instruction& call, Assumptions& assumptions) {
  const std::string_view target = call.target();
  const Shape& result = call.result().first_array();
  if (std::optional<Task> attention = attention_work(call, assumptions)) return *attention;
  if (target == "tpu_custom_call") return mosaic_kernel(call, assumptions);
  if (target == "__cublas$lt$groupedMatmul")
    return grouped_task(call.input(0), call.input(1), result, assumptions);
  if (target == "__cublas$gemm" || target.starts_with("__cublas$lt$matmul"))
    return cublas_matmul(call);
  if (target == "__cudnn$blockScaledDot") {
    const int64_t count = result.sizes.size() == 3 ? result.sizes[0] : 1;
    return matmul_by_sizes(call.input(0), call.input(1), result,
                           static_cast<double>(std::max<int64_t>(1, count)));
  }
  // Each operand is followed by its scale.
  if (target.starts_with("te_gemm")) return matmul_by_sizes(call.input(0), call.input(2), result);
  if (target == "__onednn$matmul") return onednn_matmul(call);
  if (target.starts_with("__cudnn$conv") && !mentions(target, "Reorder"))
    return cudnn_convolution(call);
  if (const std::optional<double> each = library_operations(call))
    return {.vector_operations = *each * call.input(0).elements};
  return unknown_call(call);
}

std::optional<double> operations_per_element(std::string_view opcode) {
  if (is_one_of(opcode, {"parameter",
                         "constant",
                         "bitcast",
                         "broadcast",
                         "tuple",
                         "reshape",
                         "transpose",
                         "copy",
                         "slice",
                         "dynamic-slice",
                         "dynamic-update-slice",
                         "concatenate",
                         "pad",
                         "reverse",
                         "gather",
                         "iota",
                         "bitcast-convert",
                         "dynamic-reshape",
                         "replica-id",
                         "partition-id",
                         "get-dimension-size",
                         "set-dimension-size",
                         "real",
                         "imag",
                         "complex",
                         "opt-barrier",
                         "rng-get-and-update-state"}))
    return 0;
  if (is_one_of(opcode, {"add",
                         "subtract",
                         "multiply",
                         "convert",
                         "select",
                         "compare",
                         "maximum",
                         "minimum",
                         "negate",
                         "abs",
                         "sign",
                         "and",
                         "or",
                         "xor",
                         "not",
                         "clamp",
                         "floor",
                         "ceil",
                         "round-nearest-afz",
                         "round-nearest-even",
                         "is-finite",
                         "shift-left",
                         "shift-right-logical",
                         "shift-right-arithmetic",
                         "popcnt",
                         "count-leading-zeros",
                         "reduce-precision",
                         "stochastic-convert",
                         "mulhi",
                         "map"}))
    return 1;
  if (is_one_of(opcode, {"exponential", "exponential-minus-one",
                         "log",         "log-plus-one",
                         "sqrt",        "rsqrt",
                         "cbrt",        "tanh",
                         "logistic",    "erf",
                         "sine",        "cosine",
                         "tan",         "sinh",
                         "cosh",        "asin",
                         "acos",        "asinh",
                         "acosh",       "atanh",
                         "atan2",       "divide",
                         "remainder",   "power",
                         "exp2",        "log2"}))
    return kTranscendental;
  if (is_one_of(opcode, {"rng", "rng-bit-generator"})) return kRandom;
  return std::nullopt;
}

}  // namespace weft::plan::hlo
