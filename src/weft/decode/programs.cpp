#include "weft/decode/programs.h"

#include <utility>

#include "weft/decode/logits.h"
#include "weft/graph/ops.h"
#include "weft/graph/packed.h"
#include "weft/nn/adapters.h"
#include "weft/shard/offload/offload.h"
#include "weft/shard/partitioner.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

constexpr Axis kStepTokens{"step_tokens"};
constexpr Axis kPoolSlots{"pool_slots"};

struct FedInputs {
  DecoderInputs decoder;
  Tensor picks;     // Of the step's tokens, those whose logits are wanted.
  Tensor adapters;  // By row.
};

FedInputs inputs_of(const ModelOptions& model, const CacheOptions& cache, const StepShape& shape) {
  constexpr Axis kFeed{"feed"};
  const Tensor feed = input(shape.feed_buffer(), {DType::kInt32, {kFeed(shape.feed_size())}});
  int64_t offset = 0;
  const auto next = [&](const Shape& part) {
    const auto first = static_cast<double>(std::exchange(offset, offset + part.elements()));
    return split_axis(slice(feed, kFeed(part.elements()), first), kFeed, part);
  };
  const Dim rows = kBatch(shape.rows);
  const Shape by_token = {rows, kLength(shape.length)};
  KvCache state = {cache};
  state.count = next({});
  const Tensor positions = next({rows}) + iota(by_token[1]);
  state.lengths = next({rows});
  state.batch_slots = next({rows});
  const Tensor tokens = next(by_token);
  state.slots = next(by_token);
  if (shape.pages > 0) state.pages = next({rows, kRowPages(shape.pages)});
  if (shape.window_pages > 0)
    state.window = {next({rows}), next({rows, kRowPages(shape.window_pages)}), next(by_token)};
  // A layer of multi-token prediction catches up only when a draft is wanted, long after the window
  // has passed, so its pages are global.
  if (shape.depth > 0) state.window.reset();

  FedInputs fed = {{tokens, {less(-1, state.slots), broadcast_to(positions, by_token)}, state}};
  if (shape.logit_rows > 0) fed.picks = next({kBatch(shape.logit_rows)});
  if (shape.pixels > 0)
    fed.decoder.images = {next(Shape{rows} + model.vision.value().pixels(1)),
                          broadcast_to(iota(by_token[1]) + 1, by_token)};
  if (shape.has_adapters) fed.adapters = next({rows});
  return fed;
}

void mix_adapters(ModelOptions& model, MixedAdapters mixed, const Tensor& chosen) {
  Adapters all = model.tuning.adapters ? *model.tuning.adapters : Adapters();
  mixed.chosen = chosen;
  all.mixed = std::make_shared<const MixedAdapters>(std::move(mixed));
  model.tuning.adapters = std::make_shared<const Adapters>(std::move(all));
}

// What multi-token prediction goes on from: each token's state after a depth, in the KV cache's
// pages. So it is shared, preempted and rolled back as they are.
struct StatePool {
  Tensor read(const Tensor& slots) const { return take(by_slot(), kPoolSlots, slots); }
  Tensor written(const Tensor& slots, const Tensor& states) const {
    return split_axis(scatter(by_slot(), slots, widened(states)), kPoolSlots, pages);
  }
  Tensor by_slot() const {
    return merge_axes(input(name, {DType::kFloat32, pages + Shape{kEmbed(embed)}}), pages.axes(),
                      kPoolSlots);
  }

  std::string name;
  Shape pages;
  int64_t embed;
};

Tensor logits_of(const DecoderOutputs& out, const Tensor& picks, const StepShape& shape) {
  const Axes tokens = {kBatch, kLength};
  const Tensor logits =
      shape.has_all_logits()
          ? merge_axes(out.logits(out.hidden), tokens, kBatch)
          : out.logits(take(merge_axes(out.hidden, tokens, kStepTokens), kStepTokens, picks));
  return move_last(logits, {kVocab});
}

// Each device has the whole logits by now, so this takes no collective.
Program with_summary(const Program& program, const StepShape& shape) {
  NamedTensors outputs;
  for (size_t i = 0; i < program.output_names().size(); ++i)
    outputs[program.output_names()[i]] = program.function().outputs[i];
  outputs[shape.summary_buffer()] = summary_of(outputs.at(shape.logits_buffer()));
  return Program(outputs);
}

// The reads of the KV cache that are not just attention's keys and values.
int64_t other_cache_reads(const Function& function) {
  int64_t count = 0;
  for (const Tensor& first : schedule(function.outputs)) {
    const Node& node = first.node();
    if (const auto* scan = node.as<op::Scan>()) count += other_cache_reads(*scan->body);
    if (node.is<op::CacheRead>()) ++count;
    if (attends_to_pages(node)) count -= 2;
  }
  return count;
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
                         const CacheOptions& cache, const StepShape& shape,
                         const MixedAdapters& adapters) {
  model.precision.reports_inputs = shape.reports_inputs;
  auto [inputs, picks, chosen] = inputs_of(model, cache, shape);
  if (shape.has_adapters) mix_adapters(model, adapters, chosen);
  const Tensor slots = inputs.cache.value().slots;
  const auto states = [&](int64_t depth) {
    return StatePool{"state/hidden_" + std::to_string(depth),
                     {kPoolPages(cache.pages), kPageTokens(cache.page_tokens)},
                     model.embed};
  };
  if (shape.depth > 0)
    inputs.prediction = {shape.depth,
                         convert(states(shape.depth - 1).read(slots), model.precision.activations)};
  const DecoderOutputs out = trace_decoder(model, inputs);
  NamedTensors outputs = out.variables.state_updates;
  outputs.insert(out.variables.reports.begin(), out.variables.reports.end());
  if (shape.depth < model.prediction_layers)
    outputs[states(shape.depth).name] = states(shape.depth).written(slots, out.state);
  if (shape.logit_rows > 0) outputs[shape.logits_buffer()] = logits_of(out, picks, shape);

  BufferLayouts layouts = weights.placement.layouts();
  for (const auto& [name, axes] : out.variables.pool_axes)
    layouts[name] = pool_layout(sharding, outputs.at(name).shape(), axes);
  Partitioner partitioner(sharding);
  partitioner.lay_out_buffers(std::move(layouts));
  Program program = partitioner.program(outputs);
  if (!sharding.target().has_decoding_kernels) program = with_summary(program, shape);
  return with_host_buffers(with_packed_inputs(program, weights.matrices.packed()),
                           weights.placement.host_buffers())
      .named(shape.has_all_logits() && shape.pixels == 0 ? "generate" : "prefill");
}

bool attends_in_place(const Program& program) { return other_cache_reads(program.function()) == 0; }

}  // namespace weft
