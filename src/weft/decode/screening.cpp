#include "weft/decode/screening.h"

#include <cmath>

#include "weft/graph/ops.h"
#include "weft/graph/packed.h"

namespace weft {
namespace {

constexpr const char* kScreenBuffer = "screen/lm_head";

std::string barred_buffer(int64_t rows) { return "screen/barred/" + std::to_string(rows); }

// The weights of that node, if it is the LM head's matmul and they are an input's words.
Tensor packed_head(const Node& node) {
  if (!node.is<op::Dot>() || !node.types[0].shape.has(kVocab)) return {};
  const Tensor& x = node.inputs[0];
  Tensor weights = without_aliases(node.inputs[1]);
  const auto* unpack = weights.node().as<op::Unpack>();
  const bool suits = unpack != nullptr && weights.node().inputs[0].node().is<op::Input>() &&
                     weights.type() == node.inputs[1].type() && weights.shape().rank() == 2 &&
                     node.as<op::Dot>()->axes == Axes{x.shape().back().axis} &&
                     x.dtype() == DType::kFloat32 &&
                     bits_of(unpack->layout.format) > bits_of(NumberFormat::kInt4);
  return suits ? weights : Tensor();
}

Tensor screen_of(const Tensor& head) {
  return emit(op::Screen{{}, head.node().as<op::Unpack>()->layout}, head.node().inputs)[0];
}

}  // namespace

std::optional<Program> screen_program(const Program& step) {
  for (const Tensor& first : schedule(step.function().outputs)) {
    if (const Tensor head = packed_head(first.node()))
      return Program({{kScreenBuffer, screen_of(head)}});
  }
  return std::nullopt;
}

Program with_screened_head(const Program& step, int64_t argmax_vocab, double soft_cap) {
  // Far above a soft cap, logits that differ become equal.
  const float ceiling = soft_cap > 0 ? static_cast<float>(4 * soft_cap) : INFINITY;
  const auto rewrite = [&](const Node& node, const Tensors& inputs) {
    const Tensor head = packed_head(node);
    if (!head) return emit(node.op, inputs);
    const op::Unpack& matrix = *head.node().as<op::Unpack>();
    const int64_t rows = inputs[0].shape().elements() / matrix.layout.depth;
    const Tensor barred =
        input(barred_buffer(rows),
              {DType::kInt32, {kPackedWords(rows * TokenMask::words_for(matrix.layout.columns))}});
    return emit(
        op::ScreenedDot{{}, matrix, argmax_vocab, ceiling},
        {inputs[0], head.node().inputs[0], input(kScreenBuffer, screen_of(head).type()), barred});
  };
  return step.with_outputs(replay(step.function().outputs, {}, rewrite));
}

int64_t screened_vocab(const Pass& pass, std::span<const RowStep> rows, NumberFormat weights) {
  // With more rows, the head's matmul no longer waits on memory.
  if (pass.shape.logit_rows > (is_integer(weights) ? 4 : 8)) return 0;
  std::optional<int64_t> vocab;
  for (const Pass::Member& member : pass.members) {
    const RowStep& row = rows[member.row];
    if (row.logits == 0) continue;
    if (vocab && vocab != row.argmax_vocab) return 0;
    vocab = row.argmax_vocab;
  }
  return vocab.value_or(0);
}

void write_barred_tokens(const StepShape& shape, std::span<const Pass::Member> members,
                         Buffers& buffers) {
  Buffer& buffer = *buffers.at(barred_buffer(shape.logit_rows));
  std::vector<uint32_t> barred(buffer.type().shape.elements());
  const int64_t width = std::ssize(barred) / shape.logit_rows;
  for (const Pass::Member& member : members) {
    if (member.allowed == nullptr) continue;
    const std::vector<uint32_t>& allowed = member.allowed->words;
    std::transform(allowed.begin(), allowed.begin() + std::min(width, std::ssize(allowed)),
                   barred.begin() + member.logit_row * width, std::bit_not());
  }
  buffer.assign(barred);
}

}  // namespace weft
