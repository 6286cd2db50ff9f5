// cuDNN's fused attention, through XLA's custom calls. It takes each document of a packed row as a
// sequence of its own, and leaves whatever it likes where there is padding.
#include <nlohmann/json.hpp>

#include "weft/backend/xla/cudnn_documents.h"
#include "weft/backend/xla/lower.h"
#include "weft/graph/composites.h"
#include "weft/graph/node.h"
#include "weft/graph/ops.h"
#include "weft/io/json.h"

namespace weft::xla {
namespace {

// Every product is batched over rows and heads. Scores are [batch, heads, queries, keys], and the
// rest [batch, length, heads, features].
Json dot_dimensions(bool left_is_scores, int left_axis, int right_axis) {
  return {{"lhs_contracting_dimensions", {left_axis}},
          {"rhs_contracting_dimensions", {right_axis}},
          {"lhs_batch_dimensions", {0, left_is_scores ? 1 : 2}},
          {"rhs_batch_dimensions", {0, 2}}};
}

std::string settings(const Shape& query, int64_t max_documents, int64_t window, bool is_gradient) {
  const int64_t length = query[1].size;
  Json fused = {{"algorithm",
                 {{"algo_id", 0},
                  {"math_type", "TENSOR_OP_MATH"},
                  {"tuning_knobs", {{"17", 1}, {"24", 0}}},
                  {"workspace_size", 0}}},
                {"fmha_scale", 1.0},
                {"dropout_rate", 0.0},
                {"seed", 0},
                {"intermediate_tensor_shape",
                 {{"element_type", "BF16"},
                  {"dimensions", {query[0].size, query[2].size, length, length}},
                  {"layout", {{"minor_to_major", {3, 2, 1, 0}}}},
                  {"is_dynamic_dimension", {false, false, false, false}}}},
                {"is_flash_attention", true},
                {"mask_type", "PADDING_CAUSAL"},
                {"max_seg_per_batch", max_documents}};
  if (window > 0) fused["sliding_window_length"] = window;
  if (is_gradient) {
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

// A result like `x`. XLA declares it with the heads before the length, and stores it as `x` is.
void add_result(op::Kernel& kernel, const Tensor& x) {
  const Shape& shape = x.shape();
  kernel.results.push_back({x.dtype(), {shape[0], shape[2], shape[1], shape[3]}});
  kernel.memory_orders.push_back(shape.axes());
}

}  // namespace

Tensors cudnn_attention(const Tensors& operands, int64_t max_documents, int64_t window) {
  const Shape& query = operands[0].shape();
  const Shape& key = operands[1].shape();
  const bool is_gradient = is_attention_gradient(operands);
  const CudnnDocuments documents(operands[3], max_documents);
  const auto without_padding = [&](const Tensor& x, int like) {
    return select(operands[like == 0 ? 3 : 5], broadcast_to(x, operands[like].shape()), 0);
  };

  op::Kernel kernel = {
      .target = is_gradient ? "__cudnn$fmhaSoftmaxBackward" : "__cudnn$fmhaSoftmax",
      .settings = settings(query, max_documents, window, is_gradient),
      .needs_workspace = true};
  Tensors given(operands.begin(), operands.begin() + 3);
  for (int i = 0; i < (is_gradient ? 3 : 1); ++i) add_result(kernel, operands[i]);
  if (is_gradient) {
    given.insert(given.end(), {documents.by_document(operands[8]), operands[9], operands[7]});
  } else {
    kernel.results.push_back({DType::kFloat32, documents.statistics_shape(query[2])});
  }
  given.insert(given.end(), 2, documents.lengths());
  if (max_documents > 1) {
    for (const Shape* shape : {&query, &key})
      given.push_back(documents.starts() *
                      static_cast<double>((*shape)[2].size * (*shape)[3].size));
  }

  const Tensors results = emit(kernel, given);
  if (is_gradient)
    return {without_padding(results[0], 0), without_padding(results[1], 1),
            without_padding(results[2], 2)};
  return {without_padding(results[0], 0),
          select(operands[3], documents.by_token(results[1]), kSeesNothing)};
}

}  // namespace weft::xla
