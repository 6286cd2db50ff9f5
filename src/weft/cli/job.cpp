#include <nlohmann/json.hpp>
#include <random>

#include "weft/backend/configured.h"
#include "weft/backend/xla/clients.h"
#include "weft/backend/xla/device_order.h"
#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/checkpoint/local.h"
#include "weft/checkpoint/start.h"
#include "weft/cli/commands.h"
#include "weft/cluster/agreement.h"
#include "weft/cluster/coordinator.h"
#include "weft/cluster/launcher.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/resume/same_files.h"
#include "weft/io/json.h"
#include "weft/io/locations.h"
#include "weft/job/options/backend.h"
#include "weft/metrics/destinations.h"
#include "weft/train/preparation.h"
#include "weft/train/run_length.h"

namespace weft {
namespace {

ConfigSources on_devices_of(const xla::Client* client, ConfigSources sources) {
  if (client == nullptr || client->platform() == "cpu") return sources;
  sources.accelerators = std::ssize(client->devices());
  sources.slices = xla::count_slices(client->devices());
  return sources;
}

std::unique_ptr<Network> connect_processes(const ConfigSources& sources) {
  if (is_launched_by_mpi()) return connect_launched_processes();
  const Config preview = preview_config(sources);
  const std::optional<Coordinator> coordinator = preview.flag("skip_jax_distributed_system")
                                                     ? std::nullopt
                                                     : find_coordinator(xla::uses_tpus(preview));
  return coordinator ? meet_at(*coordinator, preview) : nullptr;
}

// As opposed to a start from load_full_state_path, which takes the data as it is today.
bool is_plain_resume(const Config& config) {
  const std::string& named = config.text(kFullStateKey);
  if (named.empty()) return true;
  const std::optional<Checkpoint> own = own_checkpoint(config);
  if (!own) return config.flag("enable_checkpointing") && newest_local_manifest(config);
  return !names_own_run(config, named) || !lies_within(own->path(), named);
}

// One rank looks at the data, and all take what it chose.
Config for_training_on_data(Config config, ConfigSources sources, Processes& processes) {
  require_data(config);
  const std::optional<Manifest> resumed = resumed_manifest(config, Job::kTrain);
  if (!resumed) refuse_rounding_under_lora(config);
  const SameFiles same_files(config, resumed ? &resumed->config : nullptr,
                             resumed && is_plain_resume(config), processes);
  same_files.apply_to(config);
  const auto reload = [&](const FittedKeys& keys) {
    sources.fitted = keys;
    Config fitted = load_job_config(sources, Job::kTrain);
    same_files.apply_to(fitted);
    return fitted;
  };
  const Strings answers = processes.gather_results(Channel::kMain, [&] {
    if (processes.rank() != 0) return std::string();
    run_of_metrics_file(config.text("metrics_file"));  // Refused before anything is written.
    return dump_json(Json(fit_run_to_data(config, reload)));
  });
  const auto keys = parse_json(answers[0]).get<FittedKeys>();
  if (!keys.empty()) config = reload(keys);
  std::vector<Split> splits = {Split::kTrain};
  if (config.integer("eval_interval") > 0) splits.push_back(Split::kEval);
  pin_hub_data(config, splits, processes);
  return config;
}

StartedJob start(const ConfigSources& sources, Job job, Processes& processes, bool reads_data) {
  const bool is_training = job == Job::kTrain;
  const std::shared_ptr<xla::Client> client = xla::open_client(preview_config(sources), processes);
  Config config = load_job_config(on_devices_of(client.get(), sources), job);
  require_same_config(config, processes);
  processes.set_timeout(config.real("rank_timeout_seconds"));
  if (reads_data)
    config = for_training_on_data(config, on_devices_of(client.get(), sources), processes);
  log_config(config);
  if (is_training)
    settle_document_bound(config, client && xla::needs_document_bound(
                                                training_compile_options(config),
                                                config.integer("head_dim"), traits_of(*client)));
  if (!client) {
    std::unique_ptr<Backend> backend = configured_cpu_backend(config, processes, job);
    if (config.text("dtype") != "float32")
      log_info(
          "dtype={}: the CPU back end computes in float32{}", config.text("dtype"),
          is_training && backend->target(training_compile_options(config)).rounds_matmul_operands
              ? ", and rounds the operands of matrix products to bfloat16"
              : "");
    return {config, std::move(backend)};
  }

  XlaOptions options = xla_options(config, *client, processes);
  if (is_training && !config.text("compiled_trainstep_file").empty())
    options.train_step = load_train_step(config);
  return {config, make_xla_backend(client, std::move(options)), traits_of(*client)};
}

}  // namespace

int run_job(const ConfigSources& sources, Job job,
            FunctionRef<int(const StartedJob&, Processes&)> work) {
  Processes processes(connect_processes(sources));
  if (processes.rank() != 0) log_only_errors();
  const int status = processes.guard([&] {
    ConfigSources agreed = sources;
    agree_on_sources(agreed, processes);
    agreed.name_suffix =
        fmt::format("_{:06x}", processes.minimum(std::random_device()()) % 0xffffff);
    const StartedJob started = start(agreed, job, processes, job == Job::kTrain);
    return processes.guard([&] { return work(started, processes); });
  });
  processes.leave();
  return status;
}

StartedJob start_job(const ConfigSources& sources, Job job, Processes& processes) {
  return start(sources, job, processes, false);
}

StartedJob start_compiling(const ConfigSources& sources) {
  Config preview = preview_config(sources);
  if (preview.text("backend") == "cpu")
    fail("{}: `weft compile` runs XLA's compiler; remove that key", preview.cite("backend"));
  preview.derive("backend", "xla");
  std::shared_ptr<xla::Client> client =
      preview.text("compile_topology").empty() ? xla::open_client(preview) : nullptr;
  Config config = load_job_config(on_devices_of(client.get(), sources), Job::kCompile);
  log_config(config);
  if (!client) client = xla::open_compiler(config);
  settle_document_bound(config,
                        xla::needs_document_bound(training_compile_options(config),
                                                  config.integer("head_dim"), traits_of(*client)),
                        Job::kCompile);
  return {config, make_xla_backend(client, xla_options(config, *client)), traits_of(*client)};
}

}  // namespace weft
