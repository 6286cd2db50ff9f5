#include "weft/job/job_spec.h"

#include <random>

#include "weft/backend/host.h"
#include "weft/base/brief_log.h"
#include "weft/checkpoint/start.h"
#include "weft/cluster/launcher.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/key_table.h"
#include "weft/io/json.h"
#include "weft/io/locations.h"
#include "weft/job/agreement.h"
#include "weft/job/job_config.h"
#include "weft/job/options/backend.h"
#include "weft/job/options/cluster.h"
#include "weft/job/options/decoding.h"
#include "weft/job/options/step.h"
#include "weft/job/preparation.h"
#include "weft/job/run_fitter.h"
#include "weft/job/same_files.h"
#include "weft/metrics/sinks.h"

namespace weft {
namespace {

// As opposed to a start from load_full_state_path, which takes the data as it is today.
bool is_plain_resume(const Config& config, const JobCheckpoints& found) {
  const std::string& named = config.text(kFullStateKey);
  if (named.empty()) return true;
  if (!found.own) return found.is_local;
  return !names_own_run(config.text("checkpoint_dir"), named) ||
         !lies_within(found.own->path(), named);
}

// One rank looks at the data, and all take what it chose.
void fit_to_data(JobSpec& spec, const ConfigSources& given, Processes& processes) {
  Config& config = spec.config;
  const JobCheckpoints found = spec.checkpoints;
  require_data(config);
  if (!found.resumed) refuse_rounding_under_lora(config);
  const auto keep_files = same_files_as(found.resumed ? &found.resumed->config : nullptr, config,
                                        found.resumed && is_plain_resume(config, found), processes);
  keep_files(config);
  const auto reload = [&](const FittedKeys& keys) {
    spec.sources = given;
    spec.sources.fitted = keys;
    Config fitted = load_job_layers(spec.sources, Job::kTrain, found.opened);
    keep_files(fitted);
    return fitted;
  };
  const Strings answers = processes.gather_results(Channel::kMain, [&] {
    if (processes.rank() != 0) return std::string();
    // Refused before anything is written.
    spec.metrics_file_run = run_of_metrics_file(config.text("metrics_file"));
    return dump_json(Json(fit_run_to_data(config, found, reload)));
  });
  if (const auto keys = parse_json(answers[0]).get<FittedKeys>(); !keys.empty()) {
    const std::string metrics_file = config.text("metrics_file");
    config = reload(keys);
    // These names may be made of the keys that were fitted.
    spec.checkpoints = find_checkpoints(config, Job::kTrain, found.opened);
    if (processes.rank() == 0 && config.text("metrics_file") != metrics_file)
      spec.metrics_file_run = run_of_metrics_file(config.text("metrics_file"));
  }
  std::vector<Split> splits = {Split::kTrain};
  if (config.integer("eval_interval") > 0) splits.push_back(Split::kEval);
  pin_hub_data(config, splits, processes);
}

Devices find_devices(const Config& preview, Job job, Processes& processes) {
  if (job != Job::kCompile) return open_devices(device_request(preview), processes);
  const DeviceRequest request = compiler_request(preview);
  return preview.text("compile_topology").empty() ? open_devices(request) : Devices();
}

JobSpec with_options(JobSpec spec, bool reads_data, bool has_bfloat16_cpus = false) {
  const Config& config = spec.config;
  if (spec.job == Job::kTrain || spec.job == Job::kCompile) {
    require_countable(config);
    CompileOptions options = training_compile_options(config);
    options.allows_bfloat16_matmuls &= has_bfloat16_cpus;
    spec.step = step_options(config, target_for(spec.devices, options));
  }
  if (reads_data) spec.training = train_options(config);
  if (spec.job == Job::kDecode)
    spec.decoding = decode_options(config, target_for(spec.devices, {}));
  return spec;
}

bool computes_in_bfloat16(const JobSpec& spec) {
  return spec.step && spec.step->model.precision.activations == DType::kBFloat16;
}

void log_cpu_precision(const JobSpec& spec) {
  const Config& config = spec.config;
  if (!spec.step || config.text("dtype") != "bfloat16") return;
  if (computes_in_bfloat16(spec)) {
    log_detail("dtype=bfloat16: activations and matmuls are in bfloat16, with float32 sums");
  } else {
    log_detail("dtype=bfloat16: activations and matmuls are in float32, because {}",
               multiplies_exactly(config) ? "matmul_precision=" + config.text("matmul_precision")
                                          : "a processor lacks bfloat16 instructions");
  }
}

JobSpec resolve(ConfigSources given, Job job, Processes& processes, bool reads_data) {
  JobSpec spec = {.job = job,
                  .opened_devices = find_devices(preview_config(given), job, processes)};
  if (spec.opened_devices.are_accelerators()) {
    given.accelerators = spec.opened_devices.count();
    given.slices = spec.opened_devices.slices();
  }
  Config& config = spec.config;
  const OpenCheckpoints opened;
  spec.sources = given;
  config = load_job_layers(spec.sources, job, opened);
  spec.checkpoints = find_checkpoints(config, job, opened);
  require_same_config(config, processes);
  processes.set_timeout(config.real("rank_timeout_seconds"));
  if (reads_data) fit_to_data(spec, given, processes);
  log_config(config);

  if (job == Job::kCompile && !spec.opened_devices.client)
    spec.opened_devices = open_compiler(device_request(config), described_devices(config));
  spec.devices = spec.opened_devices.traits();
  if (job != Job::kTrain && job != Job::kCompile) return with_options(std::move(spec), false);
  settle_document_bound(config, needs_document_bound(config, spec.devices),
                        spec.checkpoints.resumed);
  if (job == Job::kTrain && spec.devices && !config.text("compiled_trainstep_file").empty())
    spec.train_step = load_train_step(config);
  // Processors without the instructions are faster in float32.
  const bool has_bfloat16_cpus = !spec.devices && cpu::all_have_bfloat16_matmuls(processes);
  return with_options(std::move(spec), reads_data, has_bfloat16_cpus);
}

}  // namespace

std::unique_ptr<Network> connect_processes(const ConfigSources& sources) {
  if (is_launched_by_mpi()) return connect_launched_processes();
  const Config preview = preview_config(sources);
  const std::optional<Coordinator> coordinator =
      preview.flag("skip_jax_distributed_system")
          ? std::nullopt
          : find_coordinator(uses_tpus(device_request(preview)));
  return coordinator ? meet_at(*coordinator, meeting_options(preview)) : nullptr;
}

JobSpec resolve_job(const ConfigSources& sources, Job job, Processes& processes) {
  if (job == Job::kCompile) return resolve_without_data(sources, job);
  ConfigSources agreed = sources;
  agree_on_sources(agreed, processes);
  agreed.name_suffix = fmt::format("_{:06x}", processes.minimum(std::random_device()()) % 0xffffff);
  return resolve(agreed, job, processes, job == Job::kTrain);
}

JobSpec resolve_without_data(const ConfigSources& sources, Job job) {
  return resolve(sources, job, Processes::alone(), false);
}

JobSpec bind(const JobSpec& spec, const Topology& topology) {
  if (topology.processes < 1 || topology.devices < 1 || topology.devices % topology.processes != 0)
    fail("{} devices cannot be shared evenly by {} processes", topology.devices,
         topology.processes);
  for (const char* key : {"compile_topology", "compiled_trainstep_file"}) {
    if (!spec.config.text(key).empty())
      fail("{} holds the job to its devices", spec.config.cite(key));
  }
  JobSpec bound = spec;
  bound.opened_devices = {};
  ConfigSources& sources = bound.sources;
  sources.processes = topology.processes;
  sources.slices = topology.slices;
  if (sources.accelerators > 0) {
    sources.accelerators = topology.devices;
  } else {
    std::erase_if(sources.environment, [](const std::string& variable) {
      return variable.starts_with("M_CPU_DEVICE_COUNT=");
    });
    sources.arguments.push_back(
        fmt::format("cpu_device_count={}", topology.devices / topology.processes));
  }
  // Only what the devices change is taken, which leaves all that files had to say.
  const Config before = load_config(spec.sources);
  const Config after = load_config(sources);
  for (const Key& key : all_keys()) {
    if (after.value(key.name) != before.value(key.name))
      bound.config.set(key.name, after.value(key.name), after.origin(key.name));
  }
  return with_options(std::move(bound), spec.training.has_value(), computes_in_bfloat16(spec));
}

Runtime open_runtime(const JobSpec& spec, Processes& processes) {
  const Config& config = spec.config;
  const Devices devices = spec.devices && !spec.opened_devices.client
                              ? open_devices(device_request(config), processes)
                              : spec.opened_devices;
  BackendOptions options = backend_options(config, devices);
  options.train_step = spec.train_step;
  std::unique_ptr<Backend> backend = make_backend(devices, std::move(options), processes);
  if (!spec.devices) log_cpu_precision(spec);
  return Runtime(std::move(backend), processes);
}

}  // namespace weft
