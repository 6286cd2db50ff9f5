#include "weft/decode/programs.h"

#include "weft/graph/ops.h"
#include "weft/shard/offload/offload.h"
#include "weft/shard/partitioner.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

DecoderInputs inputs_of(const ModelOptions& model, const CacheOptions& cache,
                        const StepShape& shape) {
  constexpr Axis kFeed{"feed"};
  const Dim rows = kBatch(shape.rows);
  const Shape tokens = {rows, kLength(shape.length)};
  std::vector<Shape> shapes = {{}, {rows}, {rows}, tokens, tokens, {rows, kRowPages(shape.pages)}};
  if (shape.pixels > 0) shapes.push_back(Shape{rows} + model.vision.value().pixels(1));
  std::vector<int64_t> sizes;
  for (const Shape& part : shapes) sizes.push_back(part.elements());
  Tensors parts =
      cut(input(shape.feed_buffer(), {DType::kInt32, {kFeed(shape.feed_size())}}), kFeed, sizes);
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = split_axis(parts[i], kFeed, shapes[i]);

  const KvCache state = {cache, parts[5], parts[1], parts[2], parts[4], parts[0]};
  const Tensor positions = maximum(state.lengths - state.count, 0) + iota(tokens[1]);
  DecoderInputs inputs = {
      parts[3], {less(-1, state.slots), broadcast_to(positions, tokens)}, state};
  if (shape.pixels > 0) inputs.images = {parts.back(), broadcast_to(iota(tokens[1]) + 1, tokens)};
  return inputs;
}

// Heads that do not divide evenly stay together, since queries would then need other devices' keys.
Layout pool_layout(const Sharding& sharding, const Shape& shape, const Strings& logical_axes) {
  Layout layout = sharding.layout(shape, logical_axes);
  for (const Dim& dim : shape) {
    if (dim.size % sharding.mesh().size(layout.of(dim.axis)) != 0)
      layout.clear(layout.of(dim.axis));
  }
  return layout;
}

}  // namespace

Program decoding_program(ModelOptions model, const Sharding& sharding, const WeightLayout& weights,
                         const CacheOptions& cache, const StepShape& shape) {
  model.precision.reports_inputs = shape.mode == LogitsMode::kInputs;
  const DecoderInputs inputs = inputs_of(model, cache, shape);
  const DecoderOutputs out = trace_decoder(model, inputs);
  NamedTensors outputs = out.variables.state_updates;
  outputs.insert(out.variables.reports.begin(), out.variables.reports.end());
  const Tensor logits = shape.mode == LogitsMode::kAllLogits
                            ? merge_axes(out.logits(out.hidden), {kBatch, kLength}, kBatch)
                            : out.logits(pick(out.hidden, kLength, inputs.cache->count - 1));
  outputs[shape.logits_buffer()] = move_last(logits, {kVocab});

  BufferLayouts layouts = weights.placement.layouts();
  for (const auto& [name, axes] : out.variables.pool_axes)
    layouts[name] = pool_layout(sharding, outputs.at(name).shape(), axes);
  Partitioner partitioner(sharding);
  partitioner.lay_out_buffers(std::move(layouts));
  return with_host_buffers(
             with_packed_inputs(partitioner.program(outputs), weights.matrices.packed()),
             weights.placement.host_buffers())
      .named(shape.length == 1 && shape.pixels == 0 ? "generate" : "prefill");
}

}  // namespace weft
