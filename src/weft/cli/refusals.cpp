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

class JobChecks {
 public:
  // Unless `is_model_known`, a checkpoint is yet to say what the model is.
  JobChecks(Config config, Strings commands, bool is_model_known)
      : config_(std::move(config)), commands_(std::move(commands)) {
    config_.derive("debug_sharding", false);
    for (const std::string& command : commands_) {
      for (const std::string& reason : unsupported_keys(config_, job_of_command(command)))
        note(reason, command);
    }
    check_back_end();
    check_training();
    check_decoding();
    if (is_model_known && is_model_supported(config_)) check_model_on_mesh();
  }

  void check_inputs() {
    check({"train"}, [&] { require_data(config_); });
    const bool may_be_in_bucket =
        config_.is_set("run_name") && is_remote(config_.text("checkpoint_dir"));
    require({"decode", "serve"}, !weights_path(config_).empty() || may_be_in_bucket,
            "load_parameters_path", "give a checkpoint, a run's folder or hf://org/name");
  }

  const std::vector<Refusal>& refusals() const { return refusals_; }

 private:
  void note(const std::string& reason, const std::string& command) {
    auto found = std::ranges::find(refusals_, reason, &Refusal::reason);
    if (found == refusals_.end()) found = refusals_.insert(found, {reason});
    if (!contains(found->commands, command)) found->commands.push_back(command);
  }

  void check(Strings commands, FunctionRef<void()> work) {
    std::erase_if(commands, [&](const std::string& own) { return !contains(commands_, own); });
    try {
      if (!commands.empty()) work();
    } catch (const Error& error) {
      for (const std::string& command : commands) note(error.what(), command);
    }
  }

  void require(const Strings& commands, bool holds, const char* key, const std::string& remedy) {
    if (!holds) check(commands, [&] { fail("{}: {}", config_.cite(key), remedy); });
  }

  void check_back_end() {
    check({"compile"}, [&] { compiler_request(config_); });
    check({"train", "decode", "serve"}, [&] { require_consistent(device_request(config_)); });
    const bool is_xla = would_use_xla(config_);
    check(is_xla ? commands_ : Strings{"compile"}, [&] { given_compiler_flags(config_); });
    if (is_xla) return;
    check({"train"}, [&] { require_cpu_keys(config_, Job::kTrain); });
    check({"decode", "serve"}, [&] { require_cpu_keys(config_, Job::kDecode); });
  }

  void check_training() {
    check({"train", "compile"}, [&] { require_countable(config_); });
    check({"train", "compile"}, [&] { train_step_path(config_); });
    check({"train"}, [&] { refuse_rounding_under_lora(config_); });
    check({"train"}, [&] { profiler_options(config_); });
  }

  void check_decoding() {
    const Strings both = {"decode", "serve"};
    for (const std::string& obstacle : decoding_obstacles(config_))
      check(both, [&] { throw Error(obstacle); });
    check(both, [&] { sampling_options(config_); });
    require(
        {"decode"},
        !config_.is_set("max_prefill_predict_length") ||
            config_.integer("max_prefill_predict_length") < config_.integer("max_target_length"),
        "max_prefill_predict_length", "that leaves no token to generate; raise max_target_length");
    check({"serve"}, [&] { served_batch_slots(config_); });
  }

  void check_model_on_mesh() {
    check(commands_, [&] { check_keys_are_used(config_); });
    check(commands_, [&] { check_length(config_); });
    check({"decode"}, [&] { request_options(config_); });
    // An adapter that is restored gives these.
    for (const char* key : {"lora.lora_rank", "lora.lora_alpha"}) {
      if (!adapter_path(config_).empty() && config_.real(key) == 0) config_.derive(key, 1);
    }
    check({"train", "compile"}, [&] { const StepPrograms programs(step_options(config_)); });
  }

  Config config_;
  Strings commands_;
  std::vector<Refusal> refusals_;
};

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
  return JobChecks(config, {"train", "compile", "decode", "serve"}, keys_give_model(config))
      .refusals();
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

  JobChecks checks(config, {command}, is_model_known);
  checks.check_inputs();
  for (const Refusal& refusal : checks.refusals()) {
    if (!contains(reasons, refusal.reason)) reasons.push_back(refusal.reason);
  }
  Problems problems;
  for (const std::string& reason : reasons) problems.add("{}", join(split(reason, '\n'), "\n  "));
  problems.raise_if_any(fmt::format("`weft {}` would refuse these keys", command));
  return config;
}

}  // namespace weft
