// Runs a stack of layers as a circular pipeline. Every device runs the same loop of ticks: it takes
// a microbatch, passes it through its own layers, and sends it to the next stage. The backward
// schedule is that loop's gradient.
#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/graph/collectives.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/graph/quantized.h"
#include "weft/shard/operation_rules.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

constexpr Axis kItems{"pipeline_items"};
constexpr Axis kMicrobatches{"pipeline_microbatches"};

// What the device's stage does at each tick.
struct Timetable {
  // An idle stage works on whatever it has, and its result is dropped.
  Tensor microbatch;
  Tensor repeat;
  Tensor arrival;      // The slot for what arrives. Slot M takes what is not real.
  Tensor report_slot;  // The slot for what an item reports. The last takes what is not real.
  Tensor is_busy;
};

// Stage s starts item i, which is microbatch i % M of repeat i / M, at tick i + delay * s.
Timetable timetable_of(const Tensor& own_stage, Dim stages, int64_t items,
                       const PipelineOptions& options) {
  const int64_t microbatches = options.microbatches;
  const Dim ticks = kTicks(items + options.delay * (stages.size - 1));
  // `idle` stands where there is no item. The first stage sees each item `lag` ticks later.
  const auto table = [&](const auto& entry, int64_t idle, int64_t lag = 0) {
    std::vector<double> values;
    for (int64_t stage = 0; stage < stages.size; ++stage) {
      for (int64_t tick = 0; tick < ticks.size; ++tick) {
        const int64_t item = tick - (stage == 0 ? lag : options.delay * stage);
        values.push_back(static_cast<double>(item >= 0 && item < items ? entry(item) : idle));
      }
    }
    return pick(constant({DType::kInt32, {stages, ticks}}, values), stages.axis, own_stage);
  };
  const auto microbatch = [&](int64_t item) { return item % microbatches; };
  return {.microbatch = table(microbatch, 0),
          .repeat = table([&](int64_t item) { return item / microbatches; }, 0),
          // The first stage gets the last's results, which wait for their next repeat.
          .arrival = table(microbatch, microbatches, options.delay * stages.size),
          .report_slot = table(std::identity(), items),
          .is_busy = table([](int64_t /*item*/) { return 1; }, 0)};
}

// A history of FP8 ranges as one tick reads it. Its "gradient" is the tick's own ranges, which must
// not be summed with other ticks'. So each microbatch's go to an entry of their own, of which
// advanced_history() takes the largest, and an idle tick's go nowhere.
Tensor history_for_tick(const Tensor& history, const Tensor& microbatch, const Tensor& is_busy,
                        int64_t microbatches) {
  const Dim entries = history.shape()[history.shape().index_of(kRangedTensors.axis) - 1];
  if (microbatches > entries.size) {
    fail(
        "num_pipeline_microbatches={}: FP8 with delayed scaling takes at most {}; use "
        "gradient_accumulation_steps for more, or quantization=fp8_full",
        microbatches, entries.size);
  }
  const Tensor own = pick(history, entries.axis, microbatch);
  return broadcast_to(stop_gradient(history) + select(is_busy, own - stop_gradient(own), 0),
                      history.shape());
}

class Pipeline {
 public:
  Pipeline(Partitioner& outer, const Tensor& first)
      : outer_(outer),
        first_(first),
        scan_(std::get<op::Scan>(first.node().op)),
        in_(first.node().inputs),
        options_(outer.sharding().options().pipeline),
        stage_(outer.mesh().group(outer.mesh().mask({"stage"}))),
        rows_(first.shape()[0].axis),
        row_axes_(outer.layout_of(in_[scan_.constants]).of(rows_) & ~stage_.mask),
        own_rows_(ceil_div(first.shape()[0].size, outer.mesh().size(row_axes_))),
        microbatch_rows_(ceil_div(own_rows_, options_.microbatches)) {
    const auto has_rows = [&](const TensorType& type) { return type.shape.has(rows_); };
    if (scan_.carries != 1 || !std::ranges::all_of(first.node().types, has_rows))
      fail("a pipelined layer cannot keep state");
  }

  void build() {
    for (int i = 0; i < std::ssize(in_); ++i)
      operands_.push_back(i <= scan_.constants ? shared(in_[i]) : own_layers(in_[i]));
    const Operand& entering = operands_[scan_.constants];
    const Tensor stage = device_index(stage_);
    const int64_t items = scan_.stages[0].size * options_.microbatches;
    const Timetable timetable = timetable_of(stage, scan_.stages[1], items, options_);

    Loop ticks(timetable.is_busy.shape().dim(kTicks));
    const Tensor waiting =
        ticks.carry(resized(entering.part, kMicrobatches(options_.microbatches + 1)));
    Tensors in_transit;
    for (int64_t i = 0; i < options_.delay; ++i) {
      in_transit.push_back(ticks.carry(
          zeros({entering.part.dtype(), entering.part.shape().without({kMicrobatches})})));
    }
    // With a delay, the last tick's result travels while this tick computes.
    if (options_.delay > 1) ticks.set_next(in_transit[0], permute(in_transit[1], 1, stage_));
    const Tensor microbatch = ticks.slice(timetable.microbatch);
    const Tensor arrived =
        update_slice(waiting, kMicrobatches, in_transit[0], ticks.slice(timetable.arrival));
    const Tensors results =
        run_layers(pick(arrived, kMicrobatches, microbatch), microbatch,
                   ticks.slice(timetable.repeat), ticks.slice(timetable.is_busy));
    const Tensor& result = results[0];
    ticks.set_next(in_transit.back(), options_.delay > 1 ? result : permute(result, 1, stage_));
    ticks.set_next(waiting, arrived);
    const Tensor latest = ticks.carry(zeros(entering.part.type()));
    ticks.set_next(latest, update_slice(latest, kMicrobatches, result, microbatch));
    Tensors reports;
    for (auto report = results.begin() + 1; report != results.end(); ++report) {
      const Tensor& all = reports.emplace_back(
          ticks.carry(zeros({report->dtype(), Shape{kItems(items + 1)} + report->shape()})));
      ticks.set_next(all, update_slice(all, kItems, *report, ticks.slice(timetable.report_slot)));
    }
    ticks.finish();
    for (int i = 0; i < std::ssize(reports); ++i)
      bind_stack(first_.sibling(1 + i), ticks.last(reports[i]));

    // The last stage's last results are the output. The others give zeros, so it is partial.
    const Tensor output =
        resized(merge_axes(ticks.last(latest), {kMicrobatches, rows_}, rows_), rows_(own_rows_));
    Layout layout = entering.layout;
    layout.partial = stage_.mask;
    outer_.bind(
        first_,
        outer_.masked(select(equal(stage, static_cast<double>(stage_.size() - 1)), output, 0),
                      first_.shape(), layout),
        layout);
  }

 private:
  struct Operand {
    Tensor part;
    Layout layout;
    MeshMask varying = 0;
  };

  // What every stage gets a copy of, cut into microbatches if it has rows.
  Operand shared(const Tensor& whole) const {
    Layout layout = outer_.layout_of(whole).only(whole.shape());
    layout.clear(stage_.mask | layout.of(rows_));
    if (whole.shape().has(rows_)) layout.assign(row_axes_, rows_);
    const Tensor part = vary(outer_.part(whole, layout), stage_);
    if (!whole.shape().has(rows_)) return {part, layout};
    return {split_axis(resized(part, rows_(options_.microbatches * microbatch_rows_)), rows_,
                       {kMicrobatches(options_.microbatches), rows_(microbatch_rows_)}),
            layout};
  }

  // The stage's part of a stack, by repeat. Where that is replicated, its gradient is summed once,
  // after the last tick.
  Operand own_layers(const Tensor& stack) const {
    const Axis stages = scan_.stages[1].axis;
    const Tensor whole = split_axis(stack, scan_.steps.axis, scan_.stages);
    outer_.partition({whole});
    Layout layout = outer_.layout_of(whole).only(whole.shape().without(scan_.stages.axes()));
    layout.clear(stage_.mask | (options_.gathers_once ? row_axes_ : 0));
    const MeshMask varying = is_float(whole.dtype()) ? row_axes_ & ~layout.split() : 0;
    const Tensor part = vary(outer_.part(whole, Layout(layout).assign(stage_.mask, stages)),
                             outer_.mesh().group(varying));
    return {split_axis(part, stages, {}), layout, varying};
  }

  // From what a stage's layers gave for each item, every layer's for the device's rows.
  void bind_stack(const Tensor& whole, const Tensor& by_item) const {
    const Shape items = {scan_.stages[0], kMicrobatches(options_.microbatches)};
    Tensor own = split_axis(resized(by_item, kItems(items.elements())), kItems,
                            Shape{scan_.stages[1].axis(1)} + items);
    own = resized(merge_axes(own, {kMicrobatches, rows_}, rows_), rows_(own_rows_));
    const Tensor all =
        merge_axes(all_gather(own, scan_.stages[1], stage_), scan_.stages.axes(), scan_.steps.axis);
    const Layout layout = Layout().assign(row_axes_, rows_);
    outer_.bind(whole,
                outer_.masked(broadcast_to(all, outer_.local_shape(whole.shape(), layout)),
                              whole.shape(), layout),
                layout);
  }

  // The carried value, and then the stacks that the layers give.
  Tensors run_layers(const Tensor& x, const Tensor& microbatch, const Tensor& repeat,
                     const Tensor& is_busy) const {
    const Dim repeats = scan_.stages[0];
    Tensors parts;
    for (const Operand& operand : operands_) {
      const Tensor& part = operand.part;
      if (part.shape().has(repeats.axis)) {
        parts.push_back(repeats.size == 1 ? split_axis(part, repeats.axis, {})
                                          : pick(part, repeats.axis, repeat));
      } else {
        parts.push_back(part.shape().has(kMicrobatches) ? pick(part, kMicrobatches, microbatch)
                                                        : part);
      }
      // To an idle stage every token is padding, or its zeros would all choose the same experts.
      if (part.shape().has(rows_) && !is_float(part.dtype())) parts.back() = parts.back() * is_busy;
      if (part.shape().has(kRangedTensors.axis))
        parts.back() = history_for_tick(parts.back(), microbatch, is_busy, options_.microbatches);
    }
    Partitioner inner(outer_.sharding(),
                      Microbatch{rows_, row_axes_, microbatch_rows_,
                                 microbatch * static_cast<double>(microbatch_rows_)});
    Loop layers(scan_.stages[2], scan_.remat);
    const Tensor carried = layers.carry(x);
    for (int i = 0; i < std::ssize(parts); ++i) {
      const Tensor part = i < scan_.constants    ? parts[i]
                          : i == scan_.constants ? carried
                                                 : layers.slice(parts[i]);
      inner.bind(scan_.body->inputs[i], part, operands_[i].layout, operands_[i].varying);
    }
    inner.partition(scan_.body->outputs);
    layers.set_next(carried, inner.part(scan_.body->outputs[0], operands_[scan_.constants].layout));
    Tensors results = scan_.body->outputs;
    for (auto report = results.begin() + 1; report != results.end(); ++report)
      layers.collect(*report = inner.part(*report, inner.allowed({}, report->shape())));
    layers.finish();
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = i == 0 ? layers.last(carried) : layers.stacked(results[i]);
    return outer_.sharding().target().merges_projections ? merge_projections(results) : results;
  }

  Partitioner& outer_;
  const Tensor& first_;
  const op::Scan& scan_;
  const Tensors& in_;
  PipelineOptions options_;
  DeviceGroup stage_;
  Axis rows_;  // The carried value's first axis.
  MeshMask row_axes_;
  int64_t own_rows_;
  int64_t microbatch_rows_;
  std::vector<Operand> operands_;
};

}  // namespace

void partition_pipeline(Partitioner& partitioner, const Tensor& first) {
  Pipeline(partitioner, first).build();
}

}  // namespace weft
