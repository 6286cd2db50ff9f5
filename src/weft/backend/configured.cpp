#include "weft/backend/configured.h"

#include <nlohmann/json.hpp>

#include "weft/backend/cpu/cpu_backend.h"
#include "weft/backend/xla/device_order.h"
#include "weft/backend/xla/machine.h"
#include "weft/backend/xla/pjrt/api.h"
#include "weft/base/environment.h"
#include "weft/base/log.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// Whatever the user names is left alone.
void add_gpu_flags(const Config& config, const xla::Client& client, xla::CompilerFlags& flags) {
  const auto prefer = [&](const std::string& name, const std::string& value) {
    if (environment_variable("XLA_FLAGS").value_or("").find("--" + name) == std::string::npos)
      flags.emplace(name, value);
  };
  // It overestimates the memory, and recomputes matmuls and all-gathers in steps that fit.
  std::string disabled = "rematerialization";
  const bool has_collectives = config.integer("num_target_devices") > 1;
  if (has_collectives) {
    // Without it, a card waits for each of its collectives.
    prefer("xla_gpu_enable_latency_hiding_scheduler", "true");
    // Only one runs at a time, so a layer's all-gathers hide better as one.
    prefer("xla_gpu_all_gather_combine_threshold_bytes", std::to_string(1 << 30));
  }
  // Older plugins lack the passes and the estimator that the rest is about.
  constexpr int kRecentPjrt = 100;
  if (has_collectives && client.plugin().api().pjrt_api_version.minor_version >= kRecentPjrt) {
    // The scheduler takes an asynchronous copy into a loop's stack to last 5 ms, and hides
    // collectives behind it and not behind matmuls.
    disabled += ",dynamic-slice-copy-fusion-async-wrapper";
    // Below O1, a ragged all-to-all makes it guess every operation's time. What else O1 does to
    // loops, Weft has done.
    if (config.integer("num_experts") > 1) {
      prefer("optimization_level", "O1");
      prefer("xla_gpu_enable_while_loop_unrolling", "WHILE_LOOP_UNROLLING_NO_UNROLL");
      disabled += ",collective-pipeliner-forward,collective-pipeliner-backward";
    }
  }
  prefer("xla_disable_hlo_passes", disabled);
}

xla::CompilerFlags compiler_flags(const Config& config, const xla::Client& client) {
  xla::CompilerFlags flags = given_compiler_flags(config);
  // The quicker form can lose a NaN.
  if (client.platform() == "cpu") flags.emplace("xla_cpu_enable_fast_min_max", "false");
  if (client.platform() == "cuda") add_gpu_flags(config, client, flags);
  if (client.platform() == "cuda" && !client.can_run() && xla::can_plan_cudnn())
    flags.emplace("xla_gpu_cudnn_deviceless_compilation_mode",
                  "CUDNN_DEVICELESS_COMPILATION_ALWAYS");
  return flags;
}

std::string cache_directory(const Config& config) {
  return config.is_null("jax_cache_dir") ? "" : expand_home(config.text("jax_cache_dir"));
}

std::optional<xla::Dump> dump_of(const Config& config, const Processes& processes) {
  if (!config.flag("dump_hlo")) return std::nullopt;
  std::string destination = config.text("dump_hlo_gcs_dir");
  if (processes.rank() > 0)
    destination = config.flag("dump_hlo_upload_all")
                      ? join_path(destination, fmt::format("rank-{}", processes.rank()))
                      : "";
  return xla::Dump{config.text("dump_hlo_local_dir"), destination,
                   config.text("dump_hlo_module_name"), config.flag("dump_hlo_delete_local_after")};
}

constexpr const char* kBeyondCpus =
    "the CPU back end cannot do what these ask; remove them, or use backend=xla";

Problems bfloat16_storage(const Config& config) {
  Problems problems;
  for (const std::string key : {"weight_dtype", "grad_dtype", "mu_dtype"}) {
    // A derived key only follows one of the others.
    if (config.text(key) == "bfloat16" && !config.origin(key).is_derived)
      problems.add("{}", config.cite(key));
  }
  return problems;
}

void require_mesh_on(const Config& config, const xla::Client& client) {
  const int64_t wanted = config.integer("num_target_devices");
  const char* key = config.text("compile_topology").empty() ? "subslice_shape" : "compile_topology";
  if (wanted != std::ssize(client.devices()))
    fail("{} has {} devices, and this job has {}", config.cite(key), wanted,
         client.devices().size());
  const int64_t slices = xla::count_slices(client.devices());
  if (client.platform() == "tpu" && slices != config.integer("num_slices"))
    fail("{}: these TPUs form {} slice(s)", config.cite("num_slices"), slices);
}

}  // namespace

xla::CompilerFlags given_compiler_flags(const Config& config) {
  try {
    return xla::parse_compiler_flags(config.text("compile_xla_flags"));
  } catch (const Error& error) {
    fail("{}: {}", config.cite("compile_xla_flags"), error.what());
  }
}

xla::DeviceTraits traits_of(const xla::Client& client) {
  return {client.platform(), std::strtod(client.devices()[0].compute_capability.c_str(), nullptr),
          client.platform() == "cuda" && (client.can_run() || xla::can_plan_cudnn())};
}

bool multiplies_exactly(const Config& config) {
  return contains({"high", "highest", "float32"}, config.text("matmul_precision"));
}

std::vector<int64_t> slice_mesh_of(const Config& config) {
  std::vector<int64_t> sizes;
  for (const std::string& axis : config.strings("mesh_axes"))
    sizes.push_back(config.value("ici_mesh").value(axis, int64_t{1}));
  return sizes;
}

XlaOptions xla_options(const Config& config, const xla::Client& client, Processes& processes) {
  require_mesh_on(config, client);
  XlaOptions options = {.slices = config.integer("num_slices"),
                        .memory_limit = config.integer("memory_limit_bytes"),
                        .precision = config.text("matmul_precision") == "high" ? "HIGH"
                                     : multiplies_exactly(config)              ? "HIGHEST"
                                                                               : "DEFAULT",
                        .flags = compiler_flags(config, client),
                        .cache_directory = cache_directory(config),
                        .dump = dump_of(config, processes),
                        .processes = &processes};
  options.slice_mesh = slice_mesh_of(config);
  return options;
}

void require_cpu_types(const Config& config) { bfloat16_storage(config).raise_if_any(kBeyondCpus); }

void require_cpu_keys(const Config& config, Job job) {
  Problems problems = job == Job::kTrain ? bfloat16_storage(config) : Problems();
  if (config.flag("dump_hlo")) problems.add("{}", config.cite("dump_hlo"));
  for (const char* key : {"compile_topology", "compiled_trainstep_file"}) {
    if (!config.text(key).empty()) problems.add("{}", config.cite(key));
  }
  problems.raise_if_any(kBeyondCpus);
}

std::unique_ptr<Backend> configured_cpu_backend(const Config& config, Processes& processes,
                                                Job job) {
  require_cpu_keys(config, job);
  return make_cpu_backend({.memory_limit = config.integer("memory_limit_bytes"),
                           .devices = static_cast<int>(config.integer("cpu_device_count")),
                           .processes = &processes});
}

}  // namespace weft
