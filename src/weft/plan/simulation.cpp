#include "weft/plan/simulation.h"

#include <nlohmann/json.hpp>

#include "weft/backend/lowering.h"
#include "weft/config/fine_tuning.h"
#include "weft/job/job_config.h"
#include "weft/job/options/backend.h"
#include "weft/job/options/model.h"
#include "weft/job/options/row_work.h"
#include "weft/job/options/sharding.h"
#include "weft/job/options/step.h"
#include "weft/job/preparation.h"
#include "weft/models/accounting.h"
#include "weft/plan/accuracy.h"
#include "weft/plan/fusion.h"
#include "weft/plan/hlo/dump_report.h"
#include "weft/train/step_forms.h"

namespace weft::plan {
namespace {

Manner manner_of(const Config& config, const Sharding& sharding,
                 const std::optional<xla::DeviceTraits>& devices) {
  Manner manner = {
      .is_xla = devices.has_value(),
      .fuses_matmuls = devices && devices->platform == "tpu",
      .is_gpu = devices && (devices->platform == "cuda" || devices->platform == "rocm"),
      .is_exact = multiplies_exactly(config) || !devices,  // Weft's kernels never round float32.
      .row_length = row_length(config),
      .name_of_group = [&](const DeviceGroup& group) {
        return join(sharding.mesh().names(group.mask), " and ");
      }};
  if (devices) manner.attention = xla::choose_attention(training_compile_options(config), *devices);
  manner.attention.is_left_whole = true;
  manner.hides_latency = manner.is_gpu && config.integer("num_target_devices") > 1;
  manner.pipelines_offloading = devices && devices->platform == "tpu";
  if (!sharding.balances_context())
    manner.attention_imbalance = 2 - 1 / config.real("context_parallel_size");
  if (config.flag("using_pipeline_parallelism"))
    manner.pipeline_items =
        config.integer("num_pipeline_microbatches") * config.integer("num_pipeline_repeats");
  return manner;
}

// Those that the tasks do not show.
Strings traits_of_keys(const Config& config, const Mesh& mesh) {
  Strings traits;
  if (config.integer("num_experts") > 1) traits.emplace_back(kExperts);
  for (const auto& [trait, axes] : traits_by_axes()) {
    if (mesh.mask(axes) != 0) traits.emplace_back(trait);
  }
  return traits;
}

int64_t share_of(double gib, const Hardware& hardware, int64_t sharers) {
  return static_cast<int64_t>(std::ldexp(gib, 30) /
                              (hardware.devices_per_chip * static_cast<double>(sharers)));
}

int64_t capacity_of(const Hardware& hardware, int64_t memory_limit, int64_t sharers) {
  const int64_t whole = share_of(hardware.memory_gib, hardware, sharers);
  if (memory_limit <= 0) return whole;
  return hardware.platform == "cpu" ? memory_limit : std::min(whole, memory_limit);
}

}  // namespace

Setup::Setup(ConfigSources given, const std::string& hardware_file) : sources(std::move(given)) {
  const std::string topology = preview_config(sources).text("compile_topology");
  // A fault in the keys, such as a misspelt topology, is the one to report.
  if (hardware_file.empty() && chip_of_topology(topology).empty()) {
    ConfigSources checked = sources;
    checked.is_without_devices = topology.empty();
    load_config(checked);
  }
  hardware = find_hardware(topology, hardware_file);
  if (!hardware_file.empty()) sources.own_chip = hardware.name;
}

Setup::Setup(ConfigSources given, Hardware chip)
    : sources(std::move(given)), hardware(std::move(chip)) {
  sources.own_chip = hardware.name;
}

Config Setup::config() const { return load_job_config(sources, Job::kCompile); }

Run run_of(const Config& config, const Program& step, const std::string& remat_policy,
           const std::optional<xla::DeviceTraits>& devices) {
  const ModelOptions model = tuned_model_options(config);
  const Sharding sharding(sharding_options(config), {}, traits_of(model, row_length(config)));
  const Mesh& mesh = sharding.mesh();
  const Manner manner = manner_of(config, sharding, devices);
  const double rows = config.real("global_batch_size_to_train_on");
  const bool is_on_cpus = !devices || devices->platform == "cpu";
  const xla::Lowered program =
      devices ? xla::lower(step, manner.attention)
              : xla::Lowered{step.with_outputs(cpu::legalize(step.function()).outputs)};
  return {.name = config.text("run_name"),
          .output_directory = config.text("base_output_directory"),
          .model = config.text("model_name"),
          .topology = to_lower(config.text("compile_topology")),
          .platform = platform_name(devices),
          .slices = config.integer("num_slices"),
          .slice_mesh = slice_mesh_of(config),
          .sharers = is_on_cpus && config.text("compile_topology").empty()
                         ? config.integer("cpu_device_count")
                         : 1,
          .mesh = mesh.to_string(),
          .remat_policy = remat_policy,
          .memory_limit = config.integer("memory_limit_bytes"),
          .parameters = count_parameters(model),
          .tokens = rows * static_cast<double>(row_length(config)),
          .flops = 1e12 * training_teraflops(model, rows / config.real("num_target_devices"),
                                             config.integer("max_target_length"), row_work(config))
                              .total(),
          .workload = fuse(program.program, manner),
          .traits = traits_of_keys(config, mesh),
          .fallbacks = program.fallbacks};
}

Run trace_run(Config config, const Hardware& hardware, bool explains) {
  require_countable(config);
  const std::optional<xla::DeviceTraits> devices = hardware.traits();
  if (needs_document_bound(config, devices))
    config.derive("max_segments_per_seq", kChosenMaxDocuments);
  CompileOptions options = training_compile_options(config);
  // Only a CPU with bfloat16 instructions is described with two rates.
  options.allows_bfloat16_matmuls &= hardware.matrix_teraflops != hardware.exact_teraflops;
  const Target target = target_for(devices, options);
  const StepPrograms programs(step_options(config, target), target);
  Run run;
  double fullness = 0;
  const StepForm chosen = first_fitting_form(
      programs, capacity_of(hardware, config.integer("memory_limit_bytes"), 1),
      [&](const StepForm& form) {
        run = run_of(config, form.program, form.remat_name, devices);
        return fullness = static_cast<double>(peak_memory(run.workload).on_device()) /
                          static_cast<double>(capacity_of(hardware, run.memory_limit, run.sharers));
      });
  if (explains && fullness <= 1) log_layer_schedule(programs, chosen);
  run.layers = chosen.layers;
  return run;
}

Estimate::Estimate(const Run& run, const Hardware& hardware) : memory(hlo::memory_of(run)) {
  BodyTiming step = std::move(time_run(run, hardware)[0]);
  const double sharers = hardware.devices_per_chip * static_cast<double>(run.sharers);
  seconds = step.seconds;
  interval = interval_around(seconds, traits_of(run, hardware, step), hardware);
  tokens_per_second = run.tokens / seconds;
  mfu = run.flops * sharers / (seconds * hardware.matrix_teraflops * 1e12);
  parts = std::move(step.parts);
  capacity = capacity_of(hardware, run.memory_limit, run.sharers);
  host_capacity = share_of(hardware.host_memory_gib, hardware, run.sharers);
}

double Estimate::fullness() const {
  return std::max(static_cast<double>(memory.on_device()) / static_cast<double>(capacity),
                  static_cast<double>(memory[Use::kHost]) / static_cast<double>(host_capacity));
}

}  // namespace weft::plan
