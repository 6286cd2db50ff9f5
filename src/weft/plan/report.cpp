#include "weft/plan/report.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/plan/hlo/dump_report.h"

namespace weft::plan {
namespace {

struct UseName {
  Use use;
  const char* field;
  const char* words;
};

constexpr std::array<UseName, 6> kUses = {
    {{Use::kWeights, "weights", "weights"},
     {Use::kOptimizer, "optimizer", "optimizer state"},
     {Use::kGradients, "gradients", "gradients"},
     {Use::kActivations, "activations", "kept activations"},
     {Use::kCommunication, "communication", "communication buffers"},
     {Use::kWorking, "working", "working memory"}}};

double compute_seconds(const Estimate& estimate) {
  return estimate.seconds_of(kMatmuls) + estimate.seconds_of(kAttention) +
         estimate.seconds_of(kOtherCompute);
}

// Computing first, and then the waits; each from the longest down.
// Programs that read the JSON know the matmuls' time by this field's name.
auto json_parts(const Estimate& estimate) {
  auto parts = estimate.parts;
  if (const auto matmuls = parts.extract(kMatmuls)) parts["matrix products"] = matmuls.mapped();
  return parts;
}

std::vector<std::pair<std::string, double>> ordered_parts(const Estimate& estimate) {
  std::vector<std::pair<std::string, double>> parts(estimate.parts.begin(), estimate.parts.end());
  std::ranges::stable_sort(
      parts, {}, [](const auto& part) { return std::pair(!is_compute(part.first), -part.second); });
  return parts;
}

std::string remedy(const std::string& wait) {
  if (wait == kBubbles)
    return "raise num_pipeline_microbatches, or lower num_layers_per_pipeline_stage";
  if (wait.ends_with("host")) return "offload less";
  if (wait.starts_with("all-to-all")) return "lower that degree, or try use_ring_of_experts";
  const bool moves_weights =
      wait.find("fsdp") != std::string::npos || wait.find("data") != std::string::npos;
  return moves_weights ? "more tokens on each device, or a tensor axis, would hide more of it"
                       : "lower that degree";
}

std::string memory_lines(const Estimate& estimate) {
  constexpr double kClose = 0.9;
  const Memory& memory = estimate.memory;
  std::string text = fmt::format("memory on each device: {} of {}. {}\n",
                                 format_bytes(memory.on_device()), format_bytes(estimate.capacity),
                                 !estimate.fits() ? "It does not fit."
                                 : estimate.fullness() > kClose
                                     ? "It fits, narrowly; `weft compile` can confirm that."
                                     : "It fits.");
  for (const UseName& name : kUses)
    text += fmt::format("  {:>11}  {}\n", format_bytes(memory[name.use]), name.words);
  if (memory[Use::kHost] > 0)
    text += fmt::format("  {:>11}  more on the host, of {}\n", format_bytes(memory[Use::kHost]),
                        format_bytes(estimate.host_capacity));
  return text;
}

// Such as "2 slices of 256 x v5e (fsdp 256 x data 2)".
std::string describe_devices(const Run& run, const Hardware& hardware) {
  return fmt::format("{}{} x {}{}", run.slices > 1 ? fmt::format("{} slices of ", run.slices) : "",
                     run.slice_devices(), hardware.name,
                     run.mesh.empty() ? "" : " (" + run.mesh + ')');
}

}  // namespace

std::string format_seconds(double seconds) {
  return seconds < 0.9995 ? fmt::format("{:.3g} ms", seconds * 1000)
                          : fmt::format("{:.2f} s", seconds);
}

std::string format_count(double count) {
  if (count < 1e5) return fmt::format("{:.0f}", count);
  for (const char* unit : {"k", "M", "G"}) {
    if ((count /= 1000) < 999.5) return fmt::format("{:.3g} {}", count, unit);
  }
  return fmt::format("{:.3g} T", count / 1000);
}

std::string bottleneck(const Run& run, const Estimate& estimate) {
  constexpr double kNotableWaits = 0.15;
  const auto percent = [&](double seconds) { return 100 * seconds / estimate.seconds; };
  if (estimate.memory.on_device() > estimate.capacity) {
    const UseName largest =
        std::ranges::max(kUses, {}, [&](const UseName& name) { return estimate.memory[name.use]; });
    return fmt::format("Memory is the limit: it is {} over, and the largest part is the {}.",
                       format_bytes(estimate.memory.on_device() - estimate.capacity),
                       largest.words);
  }
  if (!estimate.fits()) return "The host's memory is the limit: offload less.";
  const auto parts = ordered_parts(estimate);
  // No layout is spared the slowest device.
  if (compute_seconds(estimate) <
      (1 - kNotableWaits) * (estimate.seconds - estimate.seconds_of(kStragglers))) {
    const auto wait = std::ranges::find_if(parts, [](const auto& part) {
      return !is_compute(part.first) && part.first != kStragglers;
    });
    return fmt::format(
        "The longest wait is for {}, {:.0f}% of the step{}.", wait->first, percent(wait->second),
        wait->first.ends_with("host") || !run.mesh.empty() ? ": " + remedy(wait->first) : "");
  }
  return fmt::format(
      "Computing is the limit, with {:.0f}% of the step in {}{}.", percent(parts[0].second),
      parts[0].first,
      run.remat_policy == "none" || run.remat_policy.empty() ? "" : ", recomputation included");
}

std::string report_text(const Run& run, const Hardware& hardware, const Estimate& estimate) {
  constexpr double kLeastShown = 0.0005;
  std::string text = fmt::format(
      "{} parameters on {}, with remat_policy={}\nstep: {} for {} tokens; {} tokens/s; MFU "
      "{:.1f}%\n",
      format_count(static_cast<double>(run.parameters)), describe_devices(run, hardware),
      run.remat_policy, format_seconds(estimate.seconds), format_count(run.tokens),
      format_count(estimate.tokens_per_second), 100 * estimate.mfu);
  if (run.tokens == 0) {
    text = fmt::format("{} on {}\nstep: {}\n", excerpt(run.model), describe_devices(run, hardware),
                       format_seconds(estimate.seconds));
  }
  text += fmt::format("likely from {} to {}. {}\n", format_seconds(estimate.interval.low_seconds),
                      format_seconds(estimate.interval.high_seconds), estimate.interval.basis);
  for (const auto& [heading, seconds] : ordered_parts(estimate)) {
    if (seconds >= kLeastShown * estimate.seconds)
      text += fmt::format("  {:>10.1f}%  {}{}\n", 100 * seconds / estimate.seconds,
                          is_compute(heading) ? "" : "waiting for ", heading);
  }
  return text + memory_lines(estimate) + bottleneck(run, estimate) + hlo::dump_lines(run, hardware);
}

Json report_json(const Run& run, const Hardware& hardware, const Estimate& estimate) {
  Json memory = Json::object();
  for (const UseName& name : kUses) memory[name.field] = estimate.memory[name.use];
  Json report = {{"step_time_seconds", estimate.seconds},
                 {"step_time_low_seconds", estimate.interval.low_seconds},
                 {"step_time_high_seconds", estimate.interval.high_seconds},
                 {"interval_basis", estimate.interval.basis},
                 {"unmeasured", estimate.interval.unmeasured},
                 {"tokens_per_second", estimate.tokens_per_second},
                 {"mfu", estimate.mfu},
                 {"peak_memory_bytes", estimate.memory.on_device()},
                 {"capacity_bytes", estimate.capacity},
                 {"host_memory_bytes", estimate.memory[Use::kHost]},
                 {"fits", estimate.fits()},
                 {"memory_bytes", memory},
                 {"seconds", json_parts(estimate)},
                 {"compute_share", compute_seconds(estimate) / estimate.seconds},
                 {"bottleneck", bottleneck(run, estimate)},
                 {"global_batch_tokens", static_cast<int64_t>(run.tokens)},
                 {"hardware", hardware.name},
                 {"devices", run.devices()},
                 {"mesh", run.mesh},
                 {"remat_policy", run.remat_policy}};
  hlo::add_dump_fields(run, hardware, report);
  return report;
}

// XLML stores each metric as a float and each dimension as a string.
std::string append_cost(const Run& run, const Hardware& hardware, const Estimate& estimate,
                        const Strings& more) {
  Json metrics = {{"estimated_cost_ns", estimate.seconds * 1e9},
                  {"estimated_cost_low_ns", estimate.interval.low_seconds * 1e9},
                  {"estimated_cost_high_ns", estimate.interval.high_seconds * 1e9},
                  {"tokens_per_second", estimate.tokens_per_second},
                  {"mfu", estimate.mfu},
                  {"peak_memory_bytes", estimate.memory.on_device()}};
  for (const char* unknown : {"tokens_per_second", "mfu"}) {
    if (run.tokens == 0) metrics.erase(unknown);
  }
  Json dimensions = {{"run_name", run.name},
                     {"model_name", run.model},
                     {"topology", run.topology},
                     {"num_slices", std::to_string(run.slices)},
                     {"hardware", hardware.name},
                     {"mesh", run.mesh},
                     {"remat_policy", run.remat_policy},
                     {"fits", estimate.fits() ? "true" : "false"}};
  for (const std::string& given : more) {
    const size_t equals = given.find('=');
    if (equals == 0 || equals == std::string::npos ||
        !dimensions.emplace(given.substr(0, equals), given.substr(equals + 1)).second)
      fail("--dimension {}: write NAME=VALUE, with a name that the line does not have yet",
           excerpt(given));
  }
  const std::string line = dump_json({{"metrics", metrics}, {"dimensions", dimensions}}) + '\n';
  const std::string directory = join_path(run.output_directory, run.name);
  std::string path = join_path(directory, "estimated_cost_ns.jsonl");
  make_directories(directory);
  if (is_remote(path)) {
    constexpr int64_t kMaxBytes = 64 << 20;
    replace_file(path, (is_file(path) ? read_file(path, kMaxBytes) : "") + line);
  } else {
    File::append_to(path).write(line);
  }
  return path;
}

}  // namespace weft::plan
