#include "weft/job/training.h"

#include "weft/base/brief_log.h"
#include "weft/base/checksum.h"
#include "weft/base/log.h"
#include "weft/config/key_table.h"
#include "weft/io/json.h"
#include "weft/job/options/data.h"
#include "weft/job/options/run_state.h"
#include "weft/job/options/wandb.h"
#include "weft/models/accounting.h"

namespace weft {
namespace {

void log_rounding(const Config& config, const ModelOptions& model, const Backend& backend) {
  if (!model.precision.matmuls) return;
  const auto& [operands, gradient, is_delayed] = *model.precision.matmuls;
  log_info(
      "quantization={}: the dense layers round to {}, and their gradients to {}, with {}; {}{}",
      config.text("quantization"), facts_of(operands).name, facts_of(gradient).name,
      config.origin("constant_bound_config").is_changed ? "fixed scales"
      : is_delayed ? "a scale for each tensor from earlier steps"
                   : "a scale for each vector",
      backend.quantized_matmul_method(operands),
      !model.has_experts() ? ""
      : model.mixture.rounds_to_fp8 && !is_integer(operands)
          ? ". Routed experts are rounded too, with a scale for each vector"
          : ". Routers and routed experts are not rounded");
}

// What `weft calibrate --runs` needs to build the same step, and the keys' values do not show.
std::string step_choices(const Config& config, const std::string& remat_policy) {
  Strings set_keys;
  for (const Key& key : all_keys()) {
    if (config.is_set(key.name) && config.origin(key.name).layer != Layer::kPreset)
      set_keys.push_back(key.name);
  }
  return dump_json({{"version", 1}, {"remat_policy", remat_policy}, {"set_keys", set_keys}});
}

void announce_run(const Config& config, const Learner& learner, Reporter& reporter) {
  const Runtime& runtime = learner.weights().runtime();
  const Backend& backend = runtime.backend();
  const ModelOptions& model = learner.programs().model();
  const TrainingPlan& plan = learner.plan();
  const int64_t parameters = count_parameters(model);
  reporter.report_texts({{"num_model_parameters", std::to_string(parameters)},
                         {"devices", backend.description()},
                         {"device_kind", backend.device_kind()},
                         {"step_choices", step_choices(config, plan.remat_name)},
                         {"processes", std::to_string(runtime.processes().size())}});
  log_detail("training {} parameters on {}: remat_policy={}, {} of memory on each device",
             parameters, backend.description(), plan.remat_name,
             format_bytes(plan.need.total_bytes()));
  if (const int64_t changing = count_optimized_parameters(model); changing != parameters)
    log_detail("{} of them change, and the rest are frozen", changing);
  if (config.text("dataset_type") == "synthetic")
    log_info("dataset_type=synthetic: the data is one batch of random tokens");
  log_rounding(config, model, backend);
  if (const Mesh& mesh = learner.programs().mesh(); mesh.devices() > 1) {
    log_info("mesh: {}, with {} bytes of weights and state on each device", mesh.to_string(),
             plan.need.buffer_bytes());
  }
}

}  // namespace

int train(const JobSpec& spec, Runtime& runtime, const HardwarePeaks& peaks) {
  const Config& config = spec.config;
  const TrainOptions& options = spec.training.value();
  Processes& processes = runtime.processes();
  // First, so that a client that is missing costs no compiling or loading.
  std::optional<WandbRun> wandb;
  if (config.flag("enable_wandb") && processes.rank() == 0) wandb.emplace(wandb_options(config));
  Learner learner(spec.step.value(), runtime);

  const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
  const std::optional<Manifest>& resumed = spec.checkpoints.resumed;
  const std::unique_ptr<BatchSource> data =
      make_source(options.data, tokenizer, processes, resumed ? resumed->data_fingerprint : "");
  const std::unique_ptr<BatchSource> evaluation_data =
      options.evaluation_data
          ? make_source(*options.evaluation_data, tokenizer, processes, data->fingerprint())
          : nullptr;
  RunState state(options.saving, starting_point(config, spec.checkpoints), processes, learner,
                 learner.optimizer_slots(), *data, tokenizer);

  Profiler profiler(options.profiler, runtime.backend(), peaks, processes.rank(),
                    state.next_step());
  if (profiler.steps().count > 0 && profiler.steps().first >= config.integer("steps"))
    log_warning("there will be no profile: the run ends within {}",
                config.cite("skip_first_n_steps_for_profiler"));
  Reporter reporter(reporter_options(config, spec.metrics_file_run, processes.rank() == 0),
                    spec.step->objective->own_metrics(), state.next_step());
  if (wandb) wandb->start(state.next_step());
  Stopping stopping(processes);
  processes.require_same("the tokenizer's checksum",
                         tokenizer ? to_hex(checksum(tokenizer->file_contents())) : "");
  announce_run(config, learner, reporter);
  const int signal = run_training_loop(options.loop, {learner, *data, evaluation_data.get(), state,
                                                      reporter, profiler, stopping, peaks});
  if (wandb) wandb->finish(signal);
  return signal;
}

}  // namespace weft
