#include "weft/backend/xla/plugins/environment.h"

#include "weft/base/environment.h"

namespace weft::xla {
namespace {

void set_default(const char* name, const std::string& value) { setenv(name, value.c_str(), 0); }

// v5e and tpu7x overlap them as they are.
std::string overlap_flags(const std::string& generation) {
  if (generation == "v4")
    return "--xla_enable_async_all_gather=true --xla_tpu_prefer_async_allgather_to_allreduce=true";
  if (generation != "v5" && generation != "v6e") return "";
  std::string flags =
      "--xla_tpu_use_tc_device_shape_on_sc=true --xla_sc_enable_instruction_fusion=false "
      "--xla_sc_disjoint_spmem=false --xla_sc_disable_megacore_partitioning=true";
  for (const char* kind : {"all_gather", "2d_all_gather", "3d_all_gather", "reduce_scatter",
                           "nd_reduce_scatter", "all_reduce"})
    flags += std::string(" --xla_tpu_enable_sparse_core_collective_offload_") + kind + "=true";
  return flags;
}

}  // namespace

void prepare_environment(bool has_tpu) {
  set_default("TF_CPP_MIN_LOG_LEVEL", "1");
  set_default("GRPC_VERBOSITY", "ERROR");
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

void tune_libtpu(const std::string& generation) {
  set_default("LIBTPU_INIT_ARGS", overlap_flags(generation));
}

}  // namespace weft::xla
