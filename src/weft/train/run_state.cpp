#include "weft/train/run_state.h"

#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

CheckpointOptions checkpoint_options(const Config& config, const Learner& learner) {
  CheckpointOptions options = {config.text("checkpoint_dir"), std::nullopt,
                               config.flag("async_checkpointing")};
  if (!config.is_null("max_num_checkpoints_to_keep"))
    options.keep = config.integer("max_num_checkpoints_to_keep");
  if (options.in_background && !learner.has_room_for_snapshot()) {
    log_info("a copy of the state would not fit in memory, so training pauses for each checkpoint");
    options.in_background = false;
  }
  return options;
}

}  // namespace

RunState::RunState(const Config& config, Learner& learner, BatchSource& data,
                   const std::optional<Tokenizer>& tokenizer)
    : config_(config), learner_(learner) {
  const StepPrograms& programs = learner.programs();
  const std::string& base = config.text("base_output_directory");
  if (config.flag("enable_checkpointing")) {
    require_local(config.text("checkpoint_dir"));
    writer_.emplace(checkpoint_options(config, learner),
                    CheckpointContents{slots_of(programs.parameters()), programs.optimizer_slots(),
                                       tokenizer ? tokenizer->file_contents() : ""});
  } else if (!base.empty() && !is_remote(base)) {
    make_directories(base);
  }
  manifest_.config = config_to_save(config);
  manifest_.data_fingerprint = data.fingerprint();

  if (const std::optional<Checkpoint> own = own_checkpoint(config)) {
    resume(*own, data, tokenizer);
  } else if (const std::string& state = config.text("load_full_state_path"); !state.empty()) {
    resume(Checkpoint(state), data, tokenizer);
  } else if (const std::string& weights = config.text("load_parameters_path"); !weights.empty()) {
    const Checkpoint checkpoint(weights);
    checkpoint.load_parameters(slots_of(programs.parameters()), learner.buffers());
    warn_of_model_changes(checkpoint, config, tokenizer);
    log_info("loaded the weights of {}", checkpoint.path());
  } else {
    learner.initialize_parameters();
  }
}

void RunState::resume(const Checkpoint& checkpoint, BatchSource& data,
                      const std::optional<Tokenizer>& tokenizer) {
  const Manifest& saved = resumable_manifest(checkpoint, config_, data.fingerprint(), tokenizer);
  checkpoint.load_parameters(slots_of(learner_.programs().parameters()), learner_.buffers());
  checkpoint.load_optimizer(learner_.programs().optimizer_slots(), learner_.buffers());
  data.seek(saved.data_position);
  next_step_ = saved.step + 1;
  log_info("resuming at step {} from {}", next_step_, checkpoint.path());
}

void RunState::complete_step(const DataPosition& position, bool is_finite) {
  manifest_.step = next_step_++;
  manifest_.data_position = position;
  is_saved_ = false;
  is_finite_ = is_finite;
  if (writer_) writer_->check();
}

bool RunState::is_save_due() const {
  return manifest_.step == 0 ? config_.flag("save_checkpoint_on_start")
                             : manifest_.step % config_.integer("checkpoint_period") == 0;
}

void RunState::save() {
  if (!writer_ || is_saved_) return;
  is_saved_ = true;
  if (is_finite_) {
    writer_->save(manifest_, learner_.buffers());
  } else {
    log_warning("step {} is not saved: its weights are not finite", manifest_.step);
  }
}

void RunState::finish_saving() {
  if (writer_) writer_->wait();
}

}  // namespace weft
