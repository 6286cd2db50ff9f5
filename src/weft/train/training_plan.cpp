#include "weft/train/training_plan.h"

#include <algorithm>
#include <limits>

#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/graph/node.h"
#include "weft/train/remat_policies.h"

namespace weft {
namespace {

// The buffers, and the most that one loop keeps. Compiling can take minutes, and this does not.
int64_t least_bytes(const Program& program) {
  int64_t kept = 0;
  for (const Tensor& first : schedule(program.function().outputs)) {
    const auto* scan = first.node().as<op::Scan>();
    if (scan == nullptr) continue;
    int64_t stacks = 0;
    for (size_t i = scan->carries; i < first.node().types.size(); ++i)
      stacks += first.node().types[i].bytes();
    kept = std::max(kept, stacks);
  }
  return kept + program.device_bytes();
}

}  // namespace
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

TrainingPlan::TrainingPlan(const Config& config, const StepPrograms& programs, Backend& backend)
    : target(backend.target()), available_bytes(backend.available_bytes()) {
  require_countable(config);
  const auto compile = [&](const Program& program) {
    Compiled compiled = {program, backend.compile(program)};
    need.add(program, *compiled.executable);
    return compiled;
  };
  if (config.integer("eval_interval") > 0)
    evaluation = compile(programs.evaluation(config.integer("micro_batch_size_to_eval_on")));
  const MemoryNeed evaluation_need = need;
  const Strings candidates = remat_candidates(config);
  for (const std::string& name : candidates) {
    remat_name = name;
    remat = remat_policy_named(name, config, target);
    const Program program =
        programs.training(config.integer("micro_batch_size_to_train_on"), remat);
    if (name != candidates.back() && least_bytes(program) > available_bytes) continue;
    need = evaluation_need;
    training = compile(program);
    if (fits()) break;
  }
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
        target.has_host_memory ? "set optimizer_memory_host_offload=true, " : "");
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
