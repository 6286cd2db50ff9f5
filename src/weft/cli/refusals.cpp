#include "weft/cli/refusals.h"

#include <algorithm>

#include "weft/base/log.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/job/job_config.h"
#include "weft/job/options/backend.h"
#include "weft/job/options/decoding.h"
#include "weft/job/options/model.h"
#include "weft/job/options/step.h"
#include "weft/job/options/training.h"
#include "weft/job/preparation.h"

namespace weft {
namespace {

Job job_of_command(const std::string& command) {
  return command == "train" ? Job::kTrain : command == "compile" ? Job::kCompile : Job::kDecode;
}

// The keys may be meant for another machine, so an accelerator that they name counts as present.
bool would_use_xla(const Config& config) {
  const DeviceRequest request = device_request(config);
  if (request.backend != BackendChoice::kAuto) return request.backend == BackendChoice::kXla;
  if (request.names_accelerator()) return true;
  if (request.hardware == HardwareChoice::kCpu || request.cpu_devices.is_set) return false;
  const Accelerators found = find_accelerators();
  return !config.text("compile_topology").empty() || found.tpus + found.gpus > 0;
}

// Unless `is_model_known`, a checkpoint is yet to say what the model is. With `needs_inputs`, data
// or weights that are not named are a reason too.
std::vector<Refusal> refusals_of(Config config, const Strings& asked, bool is_model_known,
                                 bool needs_inputs) {
  std::vector<Refusal> refusals;
  const auto refuse = [&](const Strings& commands, const std::string& reason) {
    for (const std::string& command : commands) {
      if (!contains(asked, command)) continue;
      auto found = std::ranges::find(refusals, reason, &Refusal::reason);
      if (found == refusals.end()) found = refusals.insert(found, {reason});
      if (!contains(found->commands, command)) found->commands.push_back(command);
    }
  };
  const auto check = [&](const Strings& commands, FunctionRef<void()> work) {
    try {
      if (std::ranges::find_first_of(commands, asked) != commands.end()) work();
    } catch (const Error& error) {
      refuse(commands, error.what());
    }
  };
  config.derive("debug_sharding", false);
  for (const std::string& command : asked) {
    for (const std::string& reason : unsupported_keys(config, job_of_command(command)))
      refuse({command}, reason);
  }

  const Strings decoders = {"decode", "serve"};
  check({"compile"}, [&] { compiler_request(config); });
  check({"train", "decode", "serve"}, [&] { require_consistent(device_request(config)); });
  const bool is_xla = would_use_xla(config);
  check(is_xla ? asked : Strings{"compile"}, [&] { given_compiler_flags(config); });
  if (!is_xla) check({"train", "decode", "serve"}, [&] { require_cpu_keys(config); });

  check({"train", "compile"}, [&] { require_countable(config); });
  check({"train", "compile"}, [&] { train_step_path(config); });
  check({"train"}, [&] { refuse_rounding_under_lora(config); });
  check({"train"}, [&] { profiler_options(config); });

  for (const std::string& obstacle : decoding_obstacles(config)) refuse(decoders, obstacle);
  check(decoders, [&] { sampling_options(config); });
  check(decoders, [&] { speculation_options(config); });
  if (const char* prefill = "max_prefill_predict_length";
      config.is_set(prefill) && config.integer(prefill) >= config.integer("max_target_length"))
    refuse({"decode"},
           config.cite(prefill) + ": that leaves no token to generate; raise max_target_length");
  check({"serve"}, [&] { served_batch_slots(config); });

  if (is_model_known && is_model_supported(config)) {
    check(asked, [&] { check_keys_are_used(config); });
    check(asked, [&] { check_length(config); });
    check({"decode", "serve"}, [&] { request_options(config); });
    // An adapter that is restored gives these.
    for (const char* key : {"lora.lora_rank", "lora.lora_alpha"}) {
      if (!adapter_path(config).empty() && config.real(key) == 0) config.derive(key, 1);
    }
    check({"train", "compile"}, [&] { const StepPrograms programs(step_options(config)); });
  }

  if (!needs_inputs) return refusals;
  check({"train"}, [&] { require_data(config); });
  const bool may_be_in_bucket =
      config.is_set("run_name") && is_remote(config.text("checkpoint_dir"));
  if (weights_path(config).empty() && !may_be_in_bucket)
    refuse(decoders, config.cite("load_parameters_path") +
                         ": give a checkpoint, a run's folder or hf://org/name");
  return refusals;
}

bool keys_give_model(const Config& config) {
  return weights_path(config).empty() || config.text("model_name") != "default" ||
         config.is_set("decoder_block");
}

// Whether all that a job would inherit keys from is on this machine.
bool can_inherit_here(const Config& config) {
  const auto is_here = [](const std::string& path) { return path.empty() || is_at_hand(path); };
  return is_here(weights_path(config)) && is_here(adapter_path(config)) &&
         !is_remote(config.text("checkpoint_dir"));
}

}  // namespace

std::vector<Refusal> refusals_of_any(const Config& config) {
  return refusals_of(config, {"train", "compile", "decode", "serve"}, keys_give_model(config),
                     false);
}

Config config_for(const ConfigSources& sources, const std::string& command) {
  const Job job = job_of_command(command);
  Strings reasons;
  Config config;
  try {
    config = load_config(sources);
  } catch (const Error& error) {
    reasons = unsupported_keys(preview_config(sources), job);
    reasons.insert(reasons.begin(), error.what());
    throw Error(join(reasons, "\n  "));
  }
  bool is_model_known = keys_give_model(config);
  if (can_inherit_here(config) && unsupported_keys(config, job).empty()) {
    try {
      config = load_job_config(sources, job);
      is_model_known = true;
    } catch (const Error& error) {
      reasons.emplace_back(error.what());
    }
  } else if (!is_model_known) {
    log_info("{} is not opened, so its model is not checked", weights_path(config));
  }

  for (const Refusal& refusal : refusals_of(config, {command}, is_model_known, true)) {
    if (!contains(reasons, refusal.reason)) reasons.push_back(refusal.reason);
  }
  Problems problems;
  for (const std::string& reason : reasons) problems.add("{}", join(split(reason, '\n'), "\n  "));
  problems.raise_if_any(fmt::format("`weft {}` would refuse these keys", command));
  return config;
}

}  // namespace weft
