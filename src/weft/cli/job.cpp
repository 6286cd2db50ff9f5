#include <nlohmann/json.hpp>

#include "weft/backend/configured.h"
#include "weft/backend/xla/clients.h"
#include "weft/backend/xla/device_order.h"
#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/cli/commands.h"
#include "weft/cluster/agreement.h"
#include "weft/cluster/coordinator.h"
#include "weft/cluster/launcher.h"
#include "weft/train/preparation.h"

namespace weft {
namespace {

ConfigSources on_devices_of(const xla::Client* client, ConfigSources sources) {
  if (client == nullptr || client->platform() == "cpu") return sources;
  sources.accelerators = std::ssize(client->devices());
  sources.slices = xla::count_slices(client->devices());
  return sources;
}

std::unique_ptr<Network> connect_processes(const ConfigSources& sources) {
  if (launched_processes() > 1) return connect_launched_processes();
  const Config preview = preview_config(sources);
  const std::optional<Coordinator> coordinator =
      preview.flag("skip_jax_distributed_system") ? std::nullopt : find_coordinator();
  return coordinator ? meet_at(*coordinator, preview.real("jax_distributed_initialization_timeout"))
                     : nullptr;
}

}  // namespace

int run_job(const ConfigSources& sources, Job job,
            FunctionRef<int(const StartedJob&, Processes&)> work) {
  Processes processes(connect_processes(sources));
  if (processes.rank() != 0) log_only_errors();
  const int status = processes.guard([&] {
    ConfigSources agreed = sources;
    agree_on_sources(agreed, processes);
    const StartedJob started = start_job(agreed, job, processes);
    return processes.guard([&] { return work(started, processes); });
  });
  processes.leave();
  return status;
}

StartedJob start_job(const ConfigSources& sources, Job job, Processes& processes) {
  const bool is_training = job == Job::kTrain;
  const std::shared_ptr<xla::Client> client = xla::open_client(preview_config(sources), processes);
  Config config = load_job_config(on_devices_of(client.get(), sources), job);
  require_same_config(config, processes);
  processes.set_timeout(config.real("rank_timeout_seconds"));
  log_config(config);
  if (is_training)
    settle_document_bound(config, client && needs_document_bound(config, traits_of(*client)));
  if (!client) return {config, configured_cpu_backend(config, processes, job)};

  XlaOptions options = xla_options(config, *client, job, processes);
  if (is_training && !config.text("compiled_trainstep_file").empty())
    options.train_step = load_train_step(config);
  return {config, make_xla_backend(client, std::move(options)), traits_of(*client)};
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
  settle_document_bound(config, needs_document_bound(config, traits_of(*client)), Job::kCompile);
  return {config, make_xla_backend(client, xla_options(config, *client, Job::kTrain)),
          traits_of(*client)};
}

}  // namespace weft
