// XLA's custom calls for cuDNN's fused attention.
#include "weft/backend/xla/cudnn/call.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/function.h"
#include "weft/graph/ops.h"
#include "weft/io/json.h"

namespace weft::xla {
namespace {

// Every matmul is batched over rows and heads. Scores are [batch, heads, queries, keys], and the
// rest [batch, length, heads, features].
Json dot_dimensions(bool left_is_scores, int left_axis, int right_axis) {
  return {{"lhs_contracting_dimensions", {left_axis}},
          {"rhs_contracting_dimensions", {right_axis}},
          {"lhs_batch_dimensions", {0, left_is_scores ? 1 : 2}},
          {"rhs_batch_dimensions", {0, 2}}};
}

int64_t sequences_of(const CudnnCall& call, const AttentionOperands& in) {
  return call.starts ? call.query_lengths.shape().elements() : in.batch().size;
}

std::string settings(const CudnnCall& call, const AttentionOperands& in) {
  const char* mask = call.query_lengths ? (call.is_causal ? "PADDING_CAUSAL" : "PADDING")
                                        : (call.is_causal ? "CAUSAL" : "NO_MASK");
  Json fused = {
      {"algorithm",
       {{"algo_id", 0},
        {"math_type", "TENSOR_OP_MATH"},
        {"tuning_knobs", {{"17", 1}, {"24", 0}}},
        {"workspace_size", 0}}},
      {"fmha_scale", 1.0},
      {"dropout_rate", 0.0},
      {"seed", 0},
      {"intermediate_tensor_shape",
       {{"element_type", "BF16"},
        {"dimensions", {in.batch().size, in.heads().size, in.length().size, in.key_length().size}},
        {"layout", {{"minor_to_major", {3, 2, 1, 0}}}},
        {"is_dynamic_dimension", {false, false, false, false}}}},
      {"is_flash_attention", true},
      {"mask_type", mask},
      {"max_seg_per_batch", sequences_of(call, in) / in.batch().size}};
  if (call.window > 0) fused["sliding_window_length"] = call.window;
  if (in.is_gradient()) {
    fused["bmm1_grad_gemm1_dot_dimension_numbers"] = dot_dimensions(true, 2, 1);
    fused["bmm1_grad_gemm2_dot_dimension_numbers"] = dot_dimensions(true, 3, 1);
    fused["bmm2_grad_gemm1_dot_dimension_numbers"] = dot_dimensions(true, 2, 1);
    fused["bmm2_grad_gemm2_dot_dimension_numbers"] = dot_dimensions(false, 3, 3);
  } else {
    fused["bmm1_dot_dimension_numbers"] = dot_dimensions(false, 3, 3);
    fused["bmm2_dot_dimension_numbers"] = dot_dimensions(true, 3, 1);
  }
  return dump_json({{"cudnn_fmha_backend_config", fused}});
}

// The cap, or (its cotangent, the score) -> the score's cotangent. XLA cannot give cuDNN a constant
// as the first operand of a subtraction.
std::shared_ptr<const Function> cap_function(float cap, bool is_gradient) {
  const Tensor score = input("", {DType::kFloat32, {}});
  if (!is_gradient)
    return std::make_shared<const Function>(Function{{score}, {soft_capped(score, cap)}});
  const Tensor cotangent = input("", score.type());
  const Tensor unit = tanh(score * (1.0 / cap));
  return std::make_shared<const Function>(
      Function{{cotangent, score}, {cotangent - cotangent * unit * unit}});
}

// The gradient sums the queries' in float32, and keeps the keys' and values' for every query head.
// These are the sizes that XLA reports with the pinned plugin.
int64_t gradient_workspace(const CudnnCall& call, const AttentionOperands& in) {
  const int64_t features = in.key.shape()[3].size;
  const int64_t of_keys = in.heads().size == in.key.shape()[2].size
                              ? 0
                              : in.key_length().size * (features + in.value.shape()[3].size);
  const int64_t of_row = 4 * in.length().size * features + (call.starts ? 4 : 2) * of_keys;
  return in.heads().size *
         (in.batch().size * of_row + 4 * sequences_of(call, in) * in.length().size);
}

Tensors emit_call(const CudnnCall& call, const AttentionOperands& in) {
  op::Kernel kernel = {
      .target = std::string(call.bias ? "__cudnn$fmhaScaleBiasSoftmax" : "__cudnn$fmhaSoftmax") +
                (in.is_gradient() ? "Backward" : ""),
      .settings = settings(call, in),
      .needs_workspace = true,
      .usual_scores = call.usual_pairs * static_cast<double>(in.heads().size)};
  if (call.soft_cap > 0) kernel.score_function = cap_function(call.soft_cap, in.is_gradient());
  // XLA declares a result with the heads before the length, and stores it as `shape` is.
  const auto add_result = [&](const Shape& shape) {
    kernel.results.push_back({in.query.dtype(), {shape[0], shape[2], shape[1], shape[3]}});
    kernel.memory_orders.push_back(shape.axes());
  };
  const Shape statistics = {in.batch().axis(sequences_of(call, in)), in.heads(), in.length()};
  Tensors given = {in.query, in.key, in.value};
  if (in.is_gradient()) {
    for (const Tensor& x : given) add_result(x.shape());
    kernel.workspace_bytes = gradient_workspace(call, in);
    given.insert(given.end(), {broadcast_to(in.logsumexp, statistics), in.cotangent});
  } else {
    add_result({in.batch(), in.length(), in.heads(), in.value.shape()[3]});
    kernel.results.push_back({DType::kFloat32, statistics});
  }
  for (const Tensor& x : {call.bias, in.context, call.query_lengths, call.key_lengths}) {
    if (x) given.push_back(x);
  }
  if (call.starts) {
    for (const Shape& shape : {in.query.shape(), in.key.shape()})
      given.push_back(call.starts * static_cast<double>(shape[2].size * shape[3].size));
  }
  Tensors results = emit(kernel, given);
  for (size_t i = 0; i < kernel.memory_orders.size(); ++i)
    results[i] = move_last(results[i], kernel.memory_orders[i]);
  return results;
}

// XLA looks for the forward cap in the call whose result is the gradient's logsumexp, and refuses a
// logsumexp from anywhere else. So a small call on zeros makes one from its bias. That is rounded,
// which scales all of a query's probabilities alike; the cotangent takes the inverse.
void pass_logsumexp_through_a_call(AttentionOperands& in, float soft_cap) {
  constexpr int64_t kFew = 64;  // Keys, and features.
  const DType dtype = in.query.dtype();
  const Dim features = in.query.shape()[3].axis(kFew);
  const Dim keys = in.key_length().axis(kFew);
  const Tensor nothing = zeros({dtype, {in.batch(), keys, in.heads(), features}});
  const CudnnCall call = {
      .soft_cap = soft_cap,
      .bias = broadcast_to(convert(in.logsumexp - std::log(kFew), dtype),
                           {in.batch(), in.heads(), in.length(), keys}),
      .usual_pairs = static_cast<double>(in.batch().size * in.length().size * kFew)};
  const Tensor passed = emit_call(
      call, {zeros({dtype, {in.batch(), in.length(), in.heads(), features}}), nothing, nothing})[1];
  in.cotangent = convert(in.cotangent * exp(passed - in.logsumexp), dtype);
  in.logsumexp = passed;
}

}  // namespace

int64_t cudnn_features(int64_t of_keys, int64_t of_values) {
  return round_up(std::max(of_keys, of_values), 8);
}

Tensors CudnnCall::operator()(const AttentionOperands& in) const {
  const Dim of_keys = in.key.shape()[3];
  const Dim of_values = in.value.shape()[3];
  AttentionOperands given = in;
  // Keys and values share one table of offsets, which counts elements.
  if (starts || !has_mla_widths(of_keys.size, of_values.size)) {
    for (Tensor* x : {&given.query, &given.key, &given.value, &given.context, &given.cotangent}) {
      if (*x) *x = resized(*x, of_keys.axis(cudnn_features(of_keys.size, of_values.size)));
    }
  }
  if (in.is_gradient() && soft_cap > 0) pass_logsumexp_through_a_call(given, soft_cap);
  const Tensors results = emit_call(*this, given);
  if (!in.is_gradient()) return {resized(results[0], of_values), results[1]};
  return {resized(results[0], of_keys), resized(results[1], of_keys),
          resized(results[2], of_values)};
}

}  // namespace weft::xla
