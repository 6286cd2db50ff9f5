#include "weft/train/training_plan.h"

#include "weft/base/error.h"
#include "weft/train/step_forms.h"

namespace weft {

TrainingPlan::TrainingPlan(const StepPrograms& programs, Backend& backend, int64_t budget)
    : target(backend.target(programs.options().compile)), available_bytes(budget) {
  const StepOptions& options = programs.options();
  const auto compile = [&](const Program& program) {
    Compiled compiled = {program, backend.compile(program, options.compile)};
    need.add(program, *compiled.executable);
    return compiled;
  };
  if (options.evaluation_rows) {
    const Program looped = programs.evaluation(*options.evaluation_rows);
    evaluation = compile(with_layers_scheduled(looped, looped_schedule(programs, looped)));
  }
  const MemoryNeed evaluation_need = need;
  const StepForm chosen = first_fitting_form(programs, available_bytes, [&](const StepForm& form) {
    need = evaluation_need;
    training.reset();
    training = compile(form.program);
    return static_cast<double>(need.total_bytes()) / static_cast<double>(available_bytes);
  });
  remat_name = chosen.remat_name;
  remat = chosen.remat;
  layers = chosen.layers;
  // A saved step's form was chosen when it was compiled.
  if (fits() && (!options.is_precompiled || backend.local_devices().empty()))
    log_layer_schedule(programs, chosen);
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
