#include "weft/train/step_forms.h"

#include <algorithm>

#include "weft/base/log.h"
#include "weft/models/accounting.h"
#include "weft/shard/layers/parts.h"

namespace weft {
namespace {

// XLA takes a step's temporaries from its pool in one piece, which a pool that is nearly full may
// not have.
constexpr double kFullestFit = 0.975;

// A loop fills each stack with zeros, copies into it and copies out of it. A GPU does about 250
// FLOPs in the time that it moves a byte, so below this ratio those copies take over 3% of a step.
constexpr double kFlopsPerCopiedByte = 8000;

// The time to compile grows with these. Llama 3.1 8B is just within it, and takes two minutes.
constexpr double kMostUnrolledNodes = 5000;

// The buffers, and the most that one loop keeps. Compiling can take minutes, and this does not.
int64_t least_bytes(const Program& program) {
  int64_t kept = 0;
  for (const Tensor& first : schedule(program.function().outputs)) {
    const auto* scan = first.node().as<op::Scan>();
    if (scan == nullptr) continue;
    int64_t stacks = 0;
    for (size_t i = scan->carries; i < first.node().types.size(); ++i) {
      if (!scan->body->outputs[i].node().is<op::Transfer>())
        stacks += first.node().types[i].bytes();
    }
    kept = std::max(kept, stacks);
  }
  return kept + program.device_bytes();
}

// What a function's loops over layers come to.
struct LoopTotals {
  double copied_bytes = 0;
  double nodes = 0;  // If they were unrolled.
};

LoopTotals loop_totals(const Function& function) {
  LoopTotals totals;
  for (const Tensor& first : schedule(function.outputs)) {
    ++totals.nodes;
    const Node& node = first.node();
    const auto* scan = node.as<op::Scan>();
    if (scan == nullptr) continue;
    const LoopTotals body = loop_totals(*scan->body);
    const auto steps = static_cast<double>(scan->steps.size);
    totals.copied_bytes += steps * body.copied_bytes;
    totals.nodes += (is_over_layers(*scan) ? steps : 1) * body.nodes;
    if (!is_over_layers(*scan) || steps == 1) continue;
    for (size_t i = scan->constants + scan->carries; i < node.inputs.size(); ++i)
      totals.copied_bytes += 2 * static_cast<double>(node.inputs[i].type().bytes());
    for (size_t i = scan->carries; i < node.types.size(); ++i)
      totals.copied_bytes += 3 * static_cast<double>(node.types[i].bytes());
  }
  return totals;
}

bool asks_for_unrolling(const StepPrograms& programs) {
  const Setting<bool>& scans = programs.options().scans_layers;
  return programs.target().can_unroll_layers && scans.is_set && !scans.value;
}

bool gains_from_unrolling(const StepPrograms& programs, const RematPolicy& remat,
                          const Program& looped) {
  const StepOptions& options = programs.options();
  // A pipeline's ticks stack the same values again, and transfers take longer than copies.
  if (!programs.target().gains_from_unrolling || options.model.pipeline.rank() > 0 ||
      options.sharding.offloads_parameters || !remat.offloaded_names.empty())
    return false;
  const double rows = static_cast<double>(options.rows * options.accumulation_steps) /
                      static_cast<double>(programs.mesh().devices());
  const double flops =
      1e12 *
      training_teraflops(options.model, rows, options.document_length, options.row_work).total();
  const LoopTotals totals = loop_totals(looped.function());
  return totals.nodes <= kMostUnrolledNodes && flops < kFlopsPerCopiedByte * totals.copied_bytes;
}

}  // namespace

LayerSchedule looped_schedule(const StepPrograms& programs, const Program& program) {
  const auto is_on_host = [&](const std::string& name) {
    return name.starts_with(kParameterGroup) && program.is_on_host(name);
  };
  // Each tick of a pipeline would wait for all of its first layer's weights.
  constexpr int64_t kFewestStageLayers = 4;
  const Shape& stages = programs.model().pipeline;
  if (stages.rank() > 0 && stages.back().size < kFewestStageLayers) return LayerSchedule::kLoop;
  const bool moves_weights =
      programs.mesh().devices() > 1 || std::ranges::any_of(program.input_names(), is_on_host);
  return programs.target().needs_layer_overlap && moves_weights ? LayerSchedule::kOverlappedLoop
                                                                : LayerSchedule::kLoop;
}

StepForm first_fitting_form(const StepPrograms& programs, int64_t available_bytes,
                            FunctionRef<double(const StepForm&)> fullness) {
  const StepOptions& options = programs.options();
  for (auto candidate = options.remat.begin();; ++candidate) {
    const auto& [name, remat] = *candidate;
    const bool is_last_policy = candidate + 1 == options.remat.end();
    const Program looped = programs.training(options.rows, remat);
    const bool unrolls = options.scans_layers.is_set
                             ? asks_for_unrolling(programs)
                             : gains_from_unrolling(programs, remat, looped);
    std::vector<LayerSchedule> schedules = {unrolls ? LayerSchedule::kUnrolled
                                                    : looped_schedule(programs, looped)};
    // Overlap holds a second layer's weights and gradients. A plain loop is the last resort.
    if (is_last_policy && schedules[0] != LayerSchedule::kLoop)
      schedules.push_back(LayerSchedule::kLoop);
    for (const LayerSchedule layers : schedules) {
      const bool is_last = is_last_policy && layers == schedules.back();
      if (!is_last && least_bytes(looped) > available_bytes) continue;
      StepForm form = {name, remat, layers, with_layers_scheduled(looped, layers)};
      if (fullness(form) <= kFullestFit || is_last) return form;
    }
  }
}

void log_layer_schedule(const StepPrograms& programs, const StepForm& form) {
  if (form.layers == LayerSchedule::kUnrolled) {
    if (!programs.options().scans_layers.is_set)
      log_info("the layers are unrolled, which is faster here; scan_layers=true compiles sooner");
  } else if (asks_for_unrolling(programs)) {
    log_warning("{}: unrolled layers do not fit in memory, so they run as a loop",
                programs.options().scans_layers.cited);
  } else if (form.layers != looped_schedule(programs, form.program)) {
    log_warning(
        "there is no memory for a second layer's weights, so collectives do not overlap across "
        "layers; a smaller batch may be faster");
  }
}

}  // namespace weft
