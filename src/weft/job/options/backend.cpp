#include "weft/job/options/backend.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/config/builtin.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/config/setting.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// 0 if there is no bound.
int64_t most_documents_in_row(const Config& config) {
  const int64_t bound = config.integer("max_segments_per_seq");
  const bool is_packed = config.flag("packing") && !config.flag("use_dpo") &&
                         config.text("dataset_type") != "synthetic" && bound != 1;
  return is_packed ? std::max<int64_t>(0, std::min(bound, config.integer("max_target_length")))
                   : sequences_in_row(config);
}

FusedAttention fused_attention_of(const Config& config) {
  // Large blocks take fewer steps, but on a short row much of them lies above the diagonal.
  const int64_t usual = config.integer("max_target_length") >= 8192 ? 1024 : 512;
  const auto block = [&](const char* key) {
    return config.is_set(key) ? config.integer(key) : usual;
  };
  return {.query_block = block("sa_block_q"),
          .key_block = block("sa_block_kv"),
          .is_exact = multiplies_exactly(config),
          .is_bfloat16 = config.text("dtype") == "bfloat16",
          .has_images = reads_images(config),
          .is_causal = config.text("attention_type") != "full",
          .max_documents = most_documents_in_row(config),
          .has_padding = config.text("dataset_type") != "synthetic"};
}

void require_mesh_on(const Config& config, const Devices& devices) {
  const int64_t wanted = config.integer("num_target_devices");
  const char* key = config.text("compile_topology").empty() ? "subslice_shape" : "compile_topology";
  if (wanted != devices.count())
    fail("{} has {} devices, and this job has {}", config.cite(key), wanted, devices.count());
  if (devices.traits().value().platform == "tpu" &&
      devices.slices() != config.integer("num_slices"))
    fail("{}: these TPUs form {} slice(s)", config.cite("num_slices"), devices.slices());
}

}  // namespace

DeviceRequest device_request(const Config& config) {
  const std::string& backend = config.text("backend");
  const std::string& hardware = config.text("hardware");
  DeviceRequest request = {
      .backend = {backend == "cpu"   ? BackendChoice::kCpu
                  : backend == "xla" ? BackendChoice::kXla
                                     : BackendChoice::kAuto,
                  config.cite("backend")},
      .hardware = {hardware == "cpu"             ? HardwareChoice::kCpu
                   : hardware == "tpu"           ? HardwareChoice::kTpu
                   : hardware.starts_with("gpu") ? HardwareChoice::kGpu
                                                 : HardwareChoice::kAuto,
                   config.cite("hardware")},
      .plugin = {expand_home(config.text("pjrt_plugin")), config.cite("pjrt_plugin")},
      .cpu_devices = setting<int64_t>(config, "cpu_device_count"),
      .has_experts = config.integer("num_experts") > 1,
      .dumps_on_all_ranks = config.flag("dump_hlo_upload_all")};
  if (config.flag("dump_hlo")) request.dump_flags = config.text("dump_hlo_xla_flags");
  return request;
}

DeviceRequest compiler_request(Config config) {
  if (config.text("backend") == "cpu")
    fail("{}: `weft compile` runs XLA's compiler; remove that key", config.cite("backend"));
  config.derive("backend", "xla");
  return device_request(config);
}

DescribedDevices described_devices(const Config& config) {
  TableRow row = builtin_topology(config.text("compile_topology")).value();
  return {.plugin = {row.at("plugin"), config.cite("compile_topology")},
          .chip = row.at("chip"),
          .shape = row.at("shape"),
          .host = row["host"],  // Cards have none.
          .devices_per_slice = std::stoll(row.at("devices_per_slice")),
          .slices = config.integer("num_slices")};
}

BackendOptions backend_options(const Config& config, const Devices& devices) {
  BackendOptions options = {.memory_limit = config.integer("memory_limit_bytes"),
                            .cpu_devices = static_cast<int>(config.integer("cpu_device_count"))};
  if (!devices.client) {
    require_cpu_keys(config);
    return options;
  }
  require_mesh_on(config, devices);
  options.slice_mesh = slice_mesh_of(config);
  options.slices = config.integer("num_slices");
  options.precision = config.text("matmul_precision") == "high" ? MatmulPrecision::kHigh
                      : multiplies_exactly(config)              ? MatmulPrecision::kHighest
                                                                : MatmulPrecision::kDefault;
  options.flags = given_compiler_flags(config);
  options.has_experts = config.integer("num_experts") > 1;
  if (!config.is_null("jax_cache_dir"))
    options.cache_directory = expand_home(config.text("jax_cache_dir"));
  if (config.flag("dump_hlo"))
    options.dump = {config.text("dump_hlo_local_dir"), config.text("dump_hlo_gcs_dir"),
                    config.text("dump_hlo_module_name"), config.flag("dump_hlo_delete_local_after"),
                    config.flag("dump_hlo_upload_all")};
  return options;
}

CompileOptions training_compile_options(const Config& config) {
  CompileOptions options = {.allows_bfloat16_matmuls =
                                config.text("dtype") != "float32" && !multiplies_exactly(config)};
  if (config.text("attention") != "dot_product")
    options.fused_attention = fused_attention_of(config);
  return options;
}

CompilerFlags given_compiler_flags(const Config& config) {
  return with_context([&] { return parse_compiler_flags(config.text("compile_xla_flags")); }, "{}",
                      config.cite("compile_xla_flags"));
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

void require_cpu_keys(const Config& config) {
  Problems problems;
  if (config.flag("dump_hlo")) problems.add("{}", config.cite("dump_hlo"));
  for (const char* key : {"compile_topology", "compiled_trainstep_file"}) {
    if (!config.text(key).empty()) problems.add("{}", config.cite(key));
  }
  problems.raise_if_any(
      "the CPU back end cannot do what these ask; remove them, or use backend=xla");
}

}  // namespace weft
