// Writes out the layers that a schedule does not leave in a loop.
#include <algorithm>

#include "weft/graph/ops.h"
#include "weft/shard/layer_schedule.h"
#include "weft/shard/layers/carrying.h"
#include "weft/shard/layers/parts.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

// A double-buffered loop of more steps is no less to compile.
constexpr int64_t kMostStepsWrittenOut = 3;
// A longer run of like layers in a cycle stays a loop, to bound the time to compile.
constexpr int64_t kMostLikeLayersWrittenOut = 8;

bool holds_layers(const Function& function) {
  return std::ranges::any_of(schedule(function.outputs), [](const Tensor& first) {
    const auto* scan = first.node().as<op::Scan>();
    return scan != nullptr && (is_over_layers(*scan) || holds_layers(*scan->body));
  });
}

// Writes one function: the program's, or the body of a loop that stays.
class LayerWriter {
 public:
  // `enclosing` is that loop.
  LayerWriter(LayerSchedule schedule, SteadyValues& steady, const op::Scan* enclosing = nullptr)
      : schedule_(schedule),
        steady_(steady),
        is_in_layers_(enclosing != nullptr && is_over_layers(*enclosing)),
        is_collected_(is_in_layers_ || (enclosing != nullptr && enclosing->steps.axis == kTicks)) {}

  Tensors write(const Tensors& outputs, TensorMap bound) {
    return replay(outputs, std::move(bound), [&](const Node& node, const Tensors& inputs) {
      const auto* scan = node.as<op::Scan>();
      if (scan != nullptr && is_written_out(*scan)) return written_out(*scan, inputs);
      if (scan != nullptr && is_over_layers(*scan)) return looped_layers(*scan, inputs);
      if (scan != nullptr && !scan->usual_steps && holds_layers(*scan->body))
        return looped(*scan, inputs);
      Tensors results = emit(node.op, inputs);
      if (node.is_collective(op::Collective::Kind::kReduceScatter))
        scattered_.push_back(results[0]);
      return results;
    });
  }

  const std::vector<WrittenLayer>& layers() const { return layers_; }

 private:
  bool is_written_out(const op::Scan& scan) const {
    if (!is_over_layers(scan)) return false;
    const bool unrolls = schedule_ == LayerSchedule::kUnrolled;
    // Values on the host cannot be joined into a stack, which only a whole unrolled pass spares.
    if (!scan.remat.offloaded_names.empty()) return unrolls && !is_collected_;
    const int64_t most = is_in_layers_              ? kMostLikeLayersWrittenOut
                         : holds_layers(*scan.body) ? 1
                                                    : kMostStepsWrittenOut;
    return unrolls || scan.steps.size <= most;
  }

  // The forward and the backward pass share these.
  Tensor part_of(const Tensor& stack, const Dim& steps, int64_t index) {
    Tensors& parts = parts_[stack];
    parts.resize(steps.size);
    if (!parts[index]) {
      const auto at = static_cast<double>(index);
      parts[index] =
          stack.node().is<op::Iota>() ? scalar(at, DType::kInt32) : pick(stack, steps.axis, at);
    }
    return parts[index];
  }

  Tensor stack_of(const Tensors& parts, Axis axis) {
    Tensors rows;
    for (const Tensor& part : parts)
      rows.push_back(emit(op::Reshape{Shape{axis(1)} + part.shape()}, {part})[0]);
    Tensor stack = rows.size() == 1 ? rows[0] : emit(op::Join{axis}, rows)[0];
    parts_[stack] = parts;
    return stack;
  }

  Tensors written_out(const op::Scan& scan, const Tensors& operands) {
    const Function& body = *scan.body;
    std::optional<LayerParts> parts;
    if (!holds_layers(body)) parts.emplace(scan, operands, steady_);
    Tensors arguments = operands;
    std::vector<Tensors> collected(body.outputs.size() - scan.carries, Tensors(scan.steps.size));
    for (int64_t step = 0; step < scan.steps.size; ++step) {
      const int64_t index = scan.reverse ? scan.steps.size - 1 - step : step;
      for (size_t i = scan.constants + scan.carries; i < operands.size(); ++i)
        arguments[i] = part_of(operands[i], scan.steps, index);
      const Tensors outputs = parts ? write_layer(scan, *parts, arguments)
                                    : write(body.outputs, bound_inputs(body, arguments));
      std::copy_n(outputs.begin(), scan.carries, arguments.begin() + scan.constants);
      for (size_t i = 0; i < collected.size(); ++i) collected[i][index] = outputs[scan.carries + i];
    }
    const auto first_carry = arguments.begin() + scan.constants;
    Tensors results(first_carry, first_carry + scan.carries);
    for (const Tensors& rows : collected) results.push_back(stack_of(rows, scan.steps.axis));
    return results;
  }

  // The barrier does what a loop's edge does: the backward pass cannot reuse what it is meant to
  // recompute, and no layer's work starts early.
  Tensors write_layer(const op::Scan& scan, const LayerParts& parts, const Tensors& arguments) {
    TensorMap built = bound_inputs(*scan.body, arguments);
    WrittenLayer layer = {.fetch_sources = replay_into(parts.fetch_sources, built),
                          .fetched = replay_into(parts.fetched, built)};
    if (!is_in_layers_ || !layers_.empty()) {
      const Tensors operands = replay_into(parts.entering, built);
      const Tensors passed = emit(op::Barrier{}, operands);
      for (size_t i = 0; i < passed.size(); ++i) built[parts.entering[i]] = passed[i];
      layer.barrier = passed[0];
    }
    Tensors outputs = replay_into(scan.body->outputs, built);
    layer.last_matmul = replay_into(parts.last_matmul, built);
    layer.computed = replay_into(parts.computed, built);
    layer.reductions = replay_into(parts.reductions, built);
    layer.reduced = replay_into(parts.reduced, built);
    // XLA would put off the output projection's reduce-scatter, and hold its whole operand.
    if (scan.reverse)
      layer.computed.insert(layer.computed.end(), scattered_.begin(), scattered_.end());
    scattered_.clear();
    layers_.push_back(std::move(layer));
    return outputs;
  }

  // Layers that are written out beside the loop find a barrier at each of its ends.
  Tensors looped_layers(const op::Scan& scan, Tensors operands) {
    const auto pass_barrier = [&](Tensor& carried) {
      if (layers_.empty()) return;
      carried = emit(op::Barrier{}, {carried})[0];
      layers_.push_back({.barrier = carried});
    };
    pass_barrier(operands[scan.constants]);
    Tensors results = looped(scan, operands);
    pass_barrier(results[0]);
    return results;
  }

  Tensors looped(const op::Scan& scan, const Tensors& operands) {
    const Function& body = *scan.body;
    std::optional<LayerParts> parts;
    if (!holds_layers(body)) parts.emplace(scan, operands, steady_);
    Loop loop(scan.steps, scan.remat, scan.reverse);
    OpenLoop open = {loop, scan, operands, loop.enter_like(scan, operands)};
    for (size_t i = scan.constants + scan.carries; i < operands.size(); ++i)
      steady_.set(open.entered[i], steady_.contains(operands[i]));
    LayerWriter inner(schedule_, steady_, &scan);
    inner.is_collected_ |= is_collected_;
    open.outputs = parts ? inner.write_layer(scan, *parts, open.entered)
                         : inner.write(body.outputs, bound_inputs(body, open.entered));
    open.layers = inner.layers_;
    scattered_.clear();
    if (is_over_layers(scan) && scan.steps.size > 1)
      return finish_with_carried_collectives(std::move(open));
    return loop.finish_like(scan, open.entered,
                            with_staggered_collectives(open.outputs, open.layers, open.given()));
  }

  LayerSchedule schedule_;
  SteadyValues& steady_;
  bool is_in_layers_;
  bool is_collected_;  // A loop stacks what this function keeps for the backward pass.
  std::unordered_map<Tensor, Tensors, TensorHash> parts_;  // Of stacks, by index.
  Tensors scattered_;                                      // Since the last layer.
  std::vector<WrittenLayer> layers_;
};

}  // namespace

Program with_layers_scheduled(const Program& program, LayerSchedule schedule) {
  if (schedule == LayerSchedule::kLoop) return program;
  SteadyValues steady;
  LayerWriter writer(schedule, steady);
  const Tensors outputs = writer.write(program.function().outputs, {});
  return program.with_outputs(with_staggered_collectives(outputs, writer.layers(), {}));
}

}  // namespace weft
