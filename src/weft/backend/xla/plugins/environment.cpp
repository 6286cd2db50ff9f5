#include "weft/backend/xla/plugins/environment.h"

#include <algorithm>

#include "weft/base/control_groups.h"
#include "weft/base/environment.h"
#include "weft/base/text.h"
#include "weft/base/threads.h"

namespace weft::xla {
namespace {

constexpr const char* kLaunchBarrier = "--xla_tpu_use_enhanced_launch_barrier";

void set_default(const char* name, const std::string& value) { setenv(name, value.c_str(), 0); }

// What most of MaxText's published runs on each generation used. tpu7x overlaps collectives as it
// is, and refuses continuation fusion.
Strings measured_flags(const std::string& generation, bool has_experts) {
  if (!contains({"v4", "v5e", "v5", "v6e"}, generation)) return {};
  Strings flags = {"--xla_enable_async_all_gather=true"};
  const auto add = [&](const Strings& more) {
    flags.insert(flags.end(), more.begin(), more.end());
  };
  // Or some all-gathers would become all-reduces, which v4 cannot overlap.
  if (generation == "v4") {
    add({"--xla_tpu_prefer_async_allgather_to_allreduce=true"});
    return flags;
  }
  // Continuation fusion runs an all-gather inside the matmuls before its use.
  add({"--xla_tpu_enable_async_collective_fusion=true",
       "--xla_tpu_enable_async_collective_fusion_fuse_all_gather=true",
       "--xla_tpu_enable_async_collective_fusion_multiple_steps=true",
       "--xla_tpu_overlap_compute_collective_tc=true"});
  // A layer's all-reduce across slices runs beside the next layer.
  add({"--xla_tpu_enable_data_parallel_all_reduce_opt=true",
       "--xla_tpu_data_parallel_opt_different_sized_ops=true"});
  if (generation == "v5") {
    add({"--xla_tpu_megacore_fusion_allow_ags=false", "--xla_enable_async_collective_permute=true",
         "--xla_tpu_enable_ag_backward_pipelining=true"});
  }
  if (generation == "v6e")
    add({"--xla_tpu_scoped_vmem_limit_kib=" + std::to_string(has_experts ? 81920 : 98304)});
  return flags;
}

}  // namespace

void prepare_environment(bool has_tpu) {
  set_default("TF_CPP_MIN_LOG_LEVEL", "1");
  set_default("GRPC_VERBOSITY", "ERROR");
  // XLA would size its pools by the cores, whatever a container's quota.
  if (processor_quota() && !environment_variable("NPROC"))
    set_default("PJRT_NPROC", std::to_string(usable_cores()));
  if (has_tpu) return;
  setenv("TPU_SKIP_MDS_QUERY", "1", 1);
  set_default("TPU_ACCELERATOR_TYPE", "v5litepod-256");
  set_default("TPU_WORKER_HOSTNAMES", "localhost");
  set_default("TPU_WORKER_ID", "0");
  set_default("TPU_LOG_DIR", "disabled");
  set_default("ALLOW_MULTIPLE_LIBTPU_LOAD", "1");
}

void add_xla_flags(const std::string& flags) {
  setenv("XLA_FLAGS", (environment_variable("XLA_FLAGS").value_or("") + ' ' + flags).c_str(), 1);
}

void tune_libtpu(const std::string& generation, bool has_experts) {
  const char* given = std::getenv("LIBTPU_INIT_ARGS");
  if (given != nullptr &&
      (*given == '\0' || std::string_view(given).find(kLaunchBarrier) != std::string::npos))
    return;
  Strings flags = given == nullptr ? measured_flags(generation, has_experts) : Strings{given};
  // As JAX does: a failed launch on one host then fails the others, and does not hang them.
  flags.push_back(kLaunchBarrier + std::string("=true"));
  setenv("LIBTPU_INIT_ARGS", join(flags, " ").c_str(), 1);
}

void allow_pinned_memory(int64_t bytes) {
  constexpr int64_t kXlasLimit = 64;
  // With this variable, the limit is also taken at once.
  if (environment_variable("XLA_PJRT_GPU_HOST_MEMORY_PREALLOCATE")) return;
  set_default("XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB",
              std::to_string(std::max(kXlasLimit, bytes >> 30)));
}

}  // namespace weft::xla
