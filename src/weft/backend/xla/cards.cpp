#include "weft/backend/xla/machine.h"

#include "weft/base/error.h"
#include "weft/io/builtin.h"

namespace weft::xla {
namespace {

constexpr const char* kTargetConfig = R"(
platform_name: "CUDA" device_description_str: "{0}"
dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  name: "{0}" cuda_compute_capability {{ major: {1} {2} }}
  driver_version: "13.0.0" runtime_version: "13.0.0" dnn_version: "9.10.0"
  core_count: {3} fpus_per_core: {4} clock_rate_ghz: {5}
  device_memory_size: {6} memory_bandwidth: {7} l2_cache_size: {8}
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: {9} shared_memory_per_core: {10}
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}})";

}  // namespace

Card described_card(const std::string& name) {
  constexpr int64_t kReservedShared = 1024;
  for (const TableRow& row : builtin_table("cards.tsv")) {
    if (row.at("name") != name) continue;
    const int64_t shared = std::stoll(row.at("shared_bytes"));
    return {
        std::stoll(row.at("memory_bytes")),
        fmt::format(kTargetConfig, row.at("description"), row.at("capability"),
                    row.at("capability") == "8" ? "" : "feature_extension: ACCELERATED_FEATURES",
                    row.at("cores"), row.at("units"), row.at("ghz"), row.at("memory_bytes"),
                    row.at("bytes_per_second"), row.at("cache_bytes"), shared - kReservedShared,
                    shared)};
  }
  fail("this build lacks the card {}", name);
}

}  // namespace weft::xla
