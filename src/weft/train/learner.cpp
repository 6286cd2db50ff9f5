#include "weft/train/learner.h"

#include "weft/train/remat_policies.h"

namespace weft {
namespace {

std::string advice(const std::string& remat_policy, const MemoryNeed& need, int64_t available) {
  // Whatever the batch, a step also holds the gradients: at least a third as much again.
  if (need.buffer_bytes() + need.buffer_bytes() / 3 > available) {
    return "The model itself is too large. Shard it over more machines (ici_fsdp_parallelism), "
           "shrink it (global_parameter_scale, base_emb_dim, "
           "base_mlp_dim, "
           "base_num_decoder_layers, vocab_size), or use opt_type=sgd, which keeps no state.";
  }
  return std::string("These keys would help: ") +
         (remat_policy == "full" ? "" : "remat_policy=auto or full; ") +
         "a smaller per_device_batch_size, with gradient_accumulation_steps to keep the batch; a "
         "smaller "
         "eval_per_device_batch_size or max_target_length; a larger num_vocab_tiling.";
}

}  // namespace

Learner::Learner(const Config& config, Backend& backend)
    : backend_(backend),
      programs_(config),
      devices_(backend.local_devices()),
      available_bytes_(backend.available_bytes()) {
  std::optional<Program> evaluation;
  MemoryNeed evaluation_need;
  if (config.integer("eval_interval") > 0) {
    evaluation = programs_.evaluation(config.integer("micro_batch_size_to_eval_on"));
    evaluation_ = backend_.compile(*evaluation);
    evaluation_need.add(*evaluation, *evaluation_);
  }
  training_.rows = config.integer("micro_batch_size_to_train_on");
  for (const std::string& name : remat_candidates(config)) {
    remat_name_ = name;
    remat_ = remat_policy_named(name, config);
    const Program training = programs_.training(training_.rows, remat_);
    training_.executable = backend_.compile(training);
    need_ = evaluation_need;
    need_.add(training, *training_.executable);
    if (need_.total_bytes() > available_bytes_) continue;
    backend_.allocate_missing(training, buffers_);
    if (evaluation) backend_.allocate_missing(*evaluation, buffers_);
    break;
  }
  need_.require_fits(available_bytes_, advice(remat_name_, need_, available_bytes_));
}

void Learner::initialize_parameters() { backend_.run_once(programs_.initialization(), buffers_); }

StepMetrics Learner::train_step(const Batch& batch, int64_t step) {
  if (const int64_t rows = batch.rows / programs_.accumulation_steps(); rows != training_.rows) {
    const Program program = programs_.training(rows, remat_);
    training_ = {rows, backend_.compile(program)};
    std::erase_if(buffers_,
                  [&](const auto& entry) { return programs_.training_batch().owns(entry.first); });
    backend_.allocate_missing(program, buffers_);
  }
  programs_.training_batch().feed(buffers_, devices_, batch, programs_.accumulation_steps());
  StepPrograms::feed_step(buffers_, static_cast<int>(devices_.size()), step);
  training_.executable->run(buffers_);
  return StepPrograms::training_metrics(buffers_);
}

EvalMetrics Learner::evaluate(const Batch& batch) {
  programs_.evaluation_batch().feed(buffers_, devices_, batch, 1);
  evaluation_->run(buffers_);
  return StepPrograms::evaluation_metrics(buffers_);
}

}  // namespace weft
