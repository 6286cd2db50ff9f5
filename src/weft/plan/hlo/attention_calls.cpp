#include "weft/backend/lowering.h"
#include "weft/plan/hlo/fields.h"
#include "weft/plan/hlo/library_calls.h"
#include "weft/plan/hlo/matmuls.h"

namespace weft::plan::hlo {
namespace {

constexpr const char* kWholeRows =
    "Attention over padded or packed rows is priced as though each row were one full document.";

struct AttentionCall {
  double heads = 0;  // In all rows.
  double queries = 0;
  double keys = 0;
  double key_features = 0;
  double value_features = 0;
  Arithmetic arithmetic = Arithmetic::kBFloat16;
};

// Of the scores under a causal mask, those in blocks that a kernel visits.
double causal_share(const AttentionCall& call, double window, double block) {
  const auto whole = [](double size) { return static_cast<int64_t>(std::clamp(size, 1.0, 1e9)); };
  return xla::visited_share(whole(std::max(call.queries, call.keys)), whole(block),
                            {.window = window > 0 ? whole(window) : 0});
}

// With so many matmuls over the keys' features, and so many over the values'.
Task attention_task(std::string name, const AttentionCall& call, double of_keys, double of_values) {
  return {.activity = Activity::kAttention,
          .name = std::move(name),
          .products = {sized_matmul(call.heads * of_keys, call.queries, call.keys,
                                    call.key_features, call.arithmetic),
                       sized_matmul(call.heads * of_values, call.queries, call.keys,
                                    call.value_features, call.arithmetic)}};
}

Task flash_task(const AttentionCall& call, bool is_gradient) {
  return is_gradient ? attention_task("cuDNN's attention gradient", call, 3, 2)
                     : attention_task("cuDNN's attention", call, 1, 1);
}

Task cudnn_attention(const Instruction& call, Assumptions& assumptions) {
  const std::string_view config = call.attribute("backend_config");
  const Sizes scores = list_field(after_key(config, "intermediate_tensor_shape"), "dimensions");
  if (scores.size() != 4) fail("cuDNN's call has no intermediate_tensor_shape of four sizes");
  const auto size = [&](int axis) { return static_cast<double>(scores[axis]); };
  AttentionCall sizes = {size(0) * size(1),
                         size(2),
                         size(3),
                         static_cast<double>(call.input(0).last_size()),
                         static_cast<double>(call.input(2).last_size()),
                         arithmetic_of(call.input(0), call.input(1), "")};
  const double pairs = std::max(1.0, sizes.queries * sizes.keys);
  const std::string_view mask = text_field(config, "mask_type");
  if (const std::optional<double> usual = number_field(call.op_name(), "usual_scores")) {
    sizes.heads = *usual / pairs;
  } else {
    if (mentions(mask, "PADDING")) assumptions.insert(kWholeRows);
    if (mentions(mask, "CAUSAL") || mask == "ALIBI") {
      sizes.heads *= causal_share(sizes, number_field(config, "sliding_window_length").value_or(0),
                                  xla::kCudnnBlock);
    }
  }
  const bool is_gradient = mentions(call.target(), "Backward");
  Task task = flash_task(sizes, is_gradient);
  if (call.callees.empty()) return task;
  // The gradient applies the score function, and then the function's own gradient.
  for (const Instruction& step : call.callee().instructions) {
    task.vector_operations += (is_gradient ? 2 : 1) * sizes.heads * pairs *
                              operations_per_element(step.opcode).value_or(1);
  }
  return task;
}

std::optional<Task> transformer_engine_attention(const Instruction& call,
                                                 Assumptions& assumptions) {
  const std::string_view config = call.attribute("backend_config");
  const auto number = [&](std::string_view key, double otherwise = 0) {
    return number_field(config, key).value_or(otherwise);
  };
  AttentionCall sizes = {number("input_batch") * number("attn_heads"),
                         number("q_max_seqlen"),
                         number("kv_max_seqlen"),
                         number("qk_head_dim", number("head_dim")),
                         number("v_head_dim", number("head_dim")),
                         arithmetic_of(call.input(0), call.input(0), "")};
  // Releases before its FFI calls packed these into opaque bytes.
  if (sizes.heads * sizes.queries * sizes.keys * sizes.key_features <= 0) return std::nullopt;
  // NVTE_Mask_Type: the odd ones have padding, and those from 2 on are causal.
  const auto mask = static_cast<int64_t>(number("mask_type"));
  if (mask % 2 == 1) assumptions.insert(kWholeRows);
  if (mask >= 2)
    sizes.heads *= causal_share(sizes, number("window_size_left", -1) + 1, xla::kCudnnBlock);
  return flash_task(sizes, mentions(call.target(), "backward"));
}

// Its mask is data. Its first float operands are the queries, keys and values, each as
// [..., length, features].
std::optional<Task> splash_attention(const Instruction& call, std::string_view kernel,
                                     Assumptions& assumptions) {
  constexpr double kUsualBlock = 512;
  std::vector<const Shape*> in;
  for (const Operand& operand : call.operands) {
    if (operand.shape->is_float() && operand.shape->sizes.size() >= 2) in.push_back(operand.shape);
  }
  if (in.size() < 3 || in[0]->elements == 0) return std::nullopt;
  const auto from_end = [&](int operand, int axis) {
    return static_cast<double>(in[operand]->size(std::ssize(in[operand]->sizes) - axis));
  };
  AttentionCall sizes = {in[0]->elements / (from_end(0, 2) * from_end(0, 1)),
                         from_end(0, 2),
                         from_end(1, 2),
                         from_end(0, 1),
                         from_end(2, 1),
                         arithmetic_of(*in[0], *in[1], "")};
  const bool is_of_queries = mentions(kernel, "_dq");
  const bool is_of_keys = mentions(kernel, "_dkv");
  const char* block = is_of_queries ? "block_q_dq" : is_of_keys ? "block_q_dkv" : "block_q";
  sizes.heads *= causal_share(
      sizes, 0, number_field(call.attribute("frontend_attributes"), block).value_or(kUsualBlock));
  assumptions.insert(
      "Splash attention's mask is not in the HLO; it is taken to be causal, with no window.");
  if (is_of_queries) return attention_task("Splash attention's gradient", sizes, 2, 1);
  if (!is_of_keys) return attention_task("Splash attention", sizes, 1, 1);
  // Its scratch results have two axes. A third gradient is the queries'.
  const auto gradients = std::ranges::count_if(call.result().arrays(), [&](const Shape* result) {
    return result->sizes.size() >= in[1]->sizes.size() &&
           result->elements >= std::min(in[1]->elements, in[2]->elements);
  });
  return attention_task("Splash attention's gradient", sizes, gradients > 2 ? 3 : 2, 2);
}

}  // namespace

std::optional<Task> attention_work(const Instruction& call, Assumptions& assumptions) {
  const std::string_view target = call.target();
  if (target.starts_with("__cudnn$fmha")) return cudnn_attention(call, assumptions);
  if (target.starts_with("te_fused_attn")) return transformer_engine_attention(call, assumptions);
  if (target != "tpu_custom_call") return std::nullopt;
  // Older releases give the kernel's name only in the op name.
  for (const std::string_view name : {call.name, call.op_name()}) {
    if (const size_t start = name.rfind("splash_m"); start != std::string_view::npos)
      return splash_attention(call, name.substr(start), assumptions);
  }
  return std::nullopt;
}

}  // namespace weft::plan::hlo
