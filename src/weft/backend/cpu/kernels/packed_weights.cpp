// Matmuls and lookups that read packed weights where they lie.
#include <algorithm>

#include "weft/backend/cpu/kernels/dequantize.h"
#include "weft/backend/cpu/kernels/packed_multiplier.h"
#include "weft/backend/cpu/lower.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/graph/type_rules.h"

namespace weft::cpu {
namespace {

// Activations that are to be quantized need not be widened first.
Step dot_step(const op::Unpack& weights, int64_t rows, Tensors operands) {
  const PackedMultiplier multiply(weights.layout, weights.narrows_activations, rows);
  const Tensor source = without_aliases(operands[0]);
  if (multiply.narrows() && is_widening(source.node())) operands[0] = source.node().inputs[0];
  return with_float_type(operands[0].dtype(), [&]<typename T>(T /*element*/) {
    const auto run = [=](const Arguments& args) {
      multiply(args.in<T>(0), rows, args.in<int32_t>(1), args.out(0), args.scratch_bytes);
    };
    return Step{{run, {}, multiply.scratch()}, operands};
  });
}

CompiledKernel grouped_dot_kernel(const op::Unpack& weights, int64_t rows) {
  const PackedMultiplier multiply(weights.layout, weights.narrows_activations, rows);
  const auto run = [=, layout = weights.layout](const Arguments& args) {
    int64_t first = 0;
    for (int64_t group = 0; group < layout.matrices; ++group) {
      const int64_t count = std::clamp<int64_t>(args.in<int32_t>(2)[group], 0, rows - first);
      if (count == 0) continue;
      multiply(args.in(0) + first * layout.depth, count,
               args.in<int32_t>(1) + group * layout.matrix_words(),
               args.out(0) + first * layout.columns, args.scratch_bytes);
      first += count;
    }
    std::fill(args.out(0) + first * layout.columns, args.out(0) + rows * layout.columns, 0.0F);
  };
  return {run, {}, multiply.scratch()};
}

CompiledKernel lookup_kernel(const PackedLayout& layout, int64_t picks) {
  return {[=](const Arguments& args) {
    parallel_rows(picks, layout.depth, [&](int64_t pick) {
      const int64_t column = args.in<int32_t>(1)[pick];
      float* to = args.out(0) + pick * layout.depth;
      std::fill_n(to, layout.depth, 0.0F);
      if (column < 0 || column >= layout.columns) return;
      dequantize({layout, args.in<int32_t>(0)}, column / kLineWords, column % kLineWords, 1, to, 1,
                 0);
    });
  }};
}

bool is_plain_matmul(const op::Dot& op, const Node& node, const PackedLayout& layout) {
  const Shape& lhs = node.inputs[0].shape();
  const Shape& rhs = node.inputs[1].shape();
  const DotAxes axes(lhs, rhs, op.axes);
  return lhs == axes.left + axes.contracted && axes.contracted.elements() == layout.depth &&
         rhs ==
             (layout.is_transposed ? axes.right + axes.contracted : axes.contracted + axes.right) &&
         axes.right.elements() == layout.columns;
}

}  // namespace

std::optional<Step> fuse_packed_weights(const Node& node) {
  if (!node.is<op::Dot, op::GroupedDot, op::Gather>()) return std::nullopt;
  const int index = node.is<op::Gather>() ? 0 : 1;
  const Tensor weights = without_aliases(node.inputs[index]);
  const auto* unpack = weights.node().as<op::Unpack>();
  if (unpack == nullptr || weights.shape() != node.inputs[index].shape()) return std::nullopt;
  const PackedLayout& layout = unpack->layout;
  Tensors operands = node.inputs;
  operands[index] = weights.node().inputs[0];
  const int64_t elements = node.inputs[1 - index].shape().elements();
  if (node.is<op::Gather>()) {
    if (!layout.is_transposed) return std::nullopt;
    return Step{lookup_kernel(layout, elements), operands};
  }
  if (node.is<op::GroupedDot>())
    return Step{grouped_dot_kernel(*unpack, elements / layout.depth), operands};
  if (!is_plain_matmul(*node.as<op::Dot>(), node, layout)) return std::nullopt;
  return dot_step(*unpack, elements / layout.depth, operands);
}

CompiledKernel make_kernel(const op::Unpack& op, const Node& node) {
  const int64_t matrices = node.inputs[0].shape().elements() / op.layout.matrix_words();
  return {[matrices, layout = op.layout](const Arguments& args) {
    parallel_rows(matrices * layout.panels(), layout.depth * kLineWords, [&](int64_t task) {
      const int64_t matrix = task / layout.panels();
      const int64_t first = task % layout.panels() * kLineWords;
      const int64_t across = layout.is_transposed ? layout.depth : 1;
      dequantize({layout, args.in<int32_t>(0) + matrix * layout.matrix_words()}, first / kLineWords,
                 0, std::min(kLineWords, layout.columns - first),
                 args.out(0) + matrix * layout.depth * layout.columns + first * across,
                 layout.is_transposed ? 1 : layout.columns, across);
    });
  }};
}

CompiledKernel make_kernel(const op::Encode& op, const Node& node) {
  return {[format = op.format, words = node.types[0].shape.elements()](const Arguments& args) {
    const float* value = args.in(0);
    for (uint32_t& word : std::span(args.out<uint32_t>(0), words)) {
      word = 0;
      for (int shift = 0; shift < 32; shift += bits_of(format))
        word |= to_field(format, *value++) << shift;
    }
  }};
}

CompiledKernel make_kernel(const op::Decode& op, const Node& node) {
  return {[format = op.format, count = node.types[0].shape.elements()](const Arguments& args) {
    const int fields = fields_in_word(format);
    for (int64_t i = 0; i < count; ++i)
      args.out(0)[i] =
          from_field(format, args.in<uint32_t>(0)[i / fields], static_cast<int>(i % fields));
  }};
}

}  // namespace weft::cpu
