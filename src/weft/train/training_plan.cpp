#include "weft/train/training_plan.h"

#include <limits>

#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/train/step_forms.h"

namespace weft {

void require_countable(const Config& config) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  if (config.integer("steps") > kLargest)
    fail("{}: a run has at most {} steps; lower it", config.cite("steps"), kLargest);
  if (config.real("global_batch_size_to_train_on") * static_cast<double>(row_length(config)) >
      kLargest) {
    fail("{}, {}: a step has at most {} tokens, and these would not fit in memory; lower one",
         config.cite("per_device_batch_size"), config.cite("max_target_length"), kLargest);
  }
}

TrainingPlan::TrainingPlan(const Config& config, const StepPrograms& programs, Backend& backend,
                           const CompileOptions& options)
    : compile_options(options),
      target(backend.target(options)),
      available_bytes(backend.available_bytes()) {
  require_countable(config);
  const auto compile = [&](const Program& program) {
    Compiled compiled = {program, backend.compile(program, options)};
    need.add(program, *compiled.executable);
    return compiled;
  };
  if (config.integer("eval_interval") > 0) {
    const Program looped = programs.evaluation(config.integer("micro_batch_size_to_eval_on"));
    evaluation = compile(with_layers_scheduled(looped, looped_schedule(programs, looped)));
  }
  const MemoryNeed evaluation_need = need;
  const StepForm chosen =
      first_fitting_form(config, programs, available_bytes, [&](const StepForm& form) {
        need = evaluation_need;
        training.reset();
        training = compile(form.program);
        return static_cast<double>(need.total_bytes()) / static_cast<double>(available_bytes);
      });
  remat_name = chosen.remat_name;
  remat = chosen.remat;
  layers = chosen.layers;
  // A saved step's form was chosen when it was compiled.
  if (fits() && (config.text("compiled_trainstep_file").empty() || backend.local_devices().empty()))
    log_layer_schedule(config, programs, chosen);
}

void TrainingPlan::explain(const OutOfMemory& error) const {
  fail("{}\nA device ran out of memory. Is another job using it? By the plan, {}{}", error.what(),
       need.describe(available_bytes), advice());
}

std::string TrainingPlan::advice() const {
  // Whatever the batch, a step also holds the gradients: at least a third as much again.
  if (need.buffer_bytes() + need.buffer_bytes() / 3 > available_bytes) {
    return fmt::format(
        "The model itself is too large. Shard it over more machines "
        "(ici_fsdp_parallelism), shrink it "
        "(global_parameter_scale, base_emb_dim, base_mlp_dim, base_num_decoder_layers, "
        "vocab_size), {}"
        "train only adapters (lora.enable_lora), or use opt_type=sgd, which keeps no state.",
        target.has_host_memory
            ? "set optimizer_memory_host_offload=true and parameter_memory_host_offload=true, "
            : "");
  }
  return fmt::format(
      "These keys would help: {}{}a smaller per_device_batch_size, with "
      "gradient_accumulation_steps to keep "
      "the batch; a smaller eval_per_device_batch_size or max_target_length; a larger "
      "num_vocab_tiling.",
      remat_name == "full" ? "" : "remat_policy=auto or full; ",
      target.has_host_memory ? "remat_policy=custom with decoder_layer_input=offload; " : "");
}

}  // namespace weft
