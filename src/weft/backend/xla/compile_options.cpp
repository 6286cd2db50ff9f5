#include "weft/backend/xla/compile_options.h"

#include <protozero/pbf_writer.hpp>
#include <sstream>

#include "weft/backend/xla/machine.h"
#include "weft/backend/xla/pjrt/api.h"
#include "weft/base/environment.h"
#include "weft/base/text.h"

namespace weft::xla {

namespace {

// As in JAX, this one is given like a flag, though it has a field of its own.
constexpr const char* kEffortFlag = "optimization_level";

int effort_level(const std::string& name) {
  static const std::map<std::string, int> kLevels = {{"O0", 9}, {"O1", 19}, {"O2", 29}, {"O3", 39}};
  if (!kLevels.contains(name))
    fail("--{}={} is not a level; use O0, O1, O2 or O3", kEffortFlag, excerpt(name));
  return kLevels.at(name);
}

// Whatever the user names is left alone.
void add_gpu_flags(bool has_collectives, bool has_experts, const Client& client,
                   CompilerFlags& flags) {
  const auto prefer = [&](const std::string& name, const std::string& value) {
    if (environment_variable("XLA_FLAGS").value_or("").find("--" + name) == std::string::npos)
      flags.emplace(name, value);
  };
  // It overestimates the memory, and recomputes matmuls and all-gathers in steps that fit.
  std::string disabled = "rematerialization";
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
    if (has_experts) {
      prefer("optimization_level", "O1");
      prefer("xla_gpu_enable_while_loop_unrolling", "WHILE_LOOP_UNROLLING_NO_UNROLL");
      disabled += ",collective-pipeliner-forward,collective-pipeliner-backward";
    }
  }
  prefer("xla_disable_hlo_passes", disabled);
}

}  // namespace

CompilerFlags compiler_flags(const BackendOptions& options, int64_t devices, const Client& client) {
  CompilerFlags flags = options.flags;
  // The quicker form can lose a NaN.
  if (client.platform() == "cpu") flags.emplace("xla_cpu_enable_fast_min_max", "false");
  if (client.platform() == "cuda") add_gpu_flags(devices > 1, options.has_experts, client, flags);
  if (client.platform() == "cuda" && !client.can_run() && can_plan_cudnn())
    flags.emplace("xla_gpu_cudnn_deviceless_compilation_mode",
                  "CUDNN_DEVICELESS_COMPILATION_ALWAYS");
  return flags;
}

// The numbers are those of the fields in XLA's compile_options.proto and xla_data.proto.
std::string compile_options(const std::vector<Device>& devices, const CompilerFlags& flags,
                            int64_t memory_bytes) {
  using protozero::pbf_writer;
  std::vector<int64_t> ids;
  for (const Device& device : devices) ids.push_back(device.id);
  std::string bytes;
  pbf_writer options(bytes);
  {
    pbf_writer build(options, 3);
    build.add_int64(1, -1);                                   // device_ordinal
    build.add_int64(4, std::ssize(ids));                      // num_replicas
    build.add_int64(5, 1);                                    // num_partitions
    if (memory_bytes > 0) build.add_int64(15, memory_bytes);  // device_memory_size
    if (flags.contains(kEffortFlag)) build.add_enum(24, effort_level(flags.at(kEffortFlag)));
    pbf_writer assignment(build, 9);
    assignment.add_int64(1, std::ssize(ids));  // replica_count
    assignment.add_int64(2, 1);                // computation_count
    pbf_writer(assignment, 3).add_packed_int64(1, ids.begin(), ids.end());
  }
  for (const auto& [name, value] : flags) {
    if (name == kEffortFlag) continue;
    pbf_writer entry(options, 7);  // env_option_overrides
    entry.add_string(1, name);
    pbf_writer setting(entry, 2);
    // XLA reads any other type from its text.
    contains({"true", "false"}, to_lower(value)) ? setting.add_bool(2, to_lower(value) == "true")
                                                 : setting.add_string(1, value);
  }
  return bytes;
}

}  // namespace weft::xla

namespace weft {

CompilerFlags parse_compiler_flags(const std::string& text) {
  CompilerFlags flags;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (!word.starts_with("--") || word.size() == 2)
      fail("'{}' is not a flag; write --name=value", excerpt(word));
    const size_t equals = word.find('=');
    flags[word.substr(2, equals - 2)] =
        equals == std::string::npos ? "true" : word.substr(equals + 1);
  }
  return flags;
}

}  // namespace weft
