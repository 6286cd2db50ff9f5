#include "weft/train/run_state.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/identity.h"
#include "weft/checkpoint/local.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/paths.h"

namespace weft {

RunState::RunState(const Config& config, Processes& processes, Learner& learner, BatchSource& data,
                   const std::optional<Tokenizer>& tokenizer)
    : config_(config),
      processes_(processes),
      learner_(learner),
      local_directory_(local_checkpoint_directory(config, processes.rank())) {
  const std::optional<Checkpoint> base = frozen_base();
  if (base) manifest_.base = describe_base(*base);
  const CheckpointContents contents = {base ? learner.adapter_slots() : learner.parameter_slots(),
                                       learner.optimizer_slots(),
                                       tokenizer ? tokenizer->file_contents() : ""};
  open_writers(contents);
  manifest_.config = config_to_save(config);
  manifest_.data_fingerprint = data.fingerprint();

  const std::optional<Checkpoint> checkpoint = newest_checkpoint(contents);
  if (checkpoint && checkpoint->kind() == Checkpoint::Kind::kOrbax) {
    continue_maxtext_run(*checkpoint, contents);
  } else if (checkpoint) {
    const Manifest& saved = resumable_manifest(*checkpoint, config, data.fingerprint(), tokenizer);
    if (base) learner.load_parameters(*base);
    checkpoint->load_parameters(contents.parameters, learner.buffers());
    checkpoint->load_optimizer(contents.optimizer, learner.buffers());
    data.seek(manifest_.data_position = saved.data_position);
    next_step_ = (manifest_.step = saved.step) + 1;
    log_info("resuming at step {} from {}", next_step_, checkpoint->path());
  } else {
    start(base, tokenizer);
  }
  processes.require_same("the step to start from", std::to_string(next_step_));
}

std::optional<Checkpoint> RunState::frozen_base() const {
  if (!learner_.programs().model().tuning.adapters) return std::nullopt;
  const std::string& path = config_.text("load_parameters_path");
  const std::optional<Manifest> resumed = resumed_manifest(config_, Job::kTrain);
  if (resumed && resumed->base)
    return open_base(*resumed->base, config_.text("checkpoint_dir"), path);
  return resumed || path.empty() ? std::nullopt : std::optional(open_weights(path));
}

void RunState::start(const std::optional<Checkpoint>& base,
                     const std::optional<Tokenizer>& tokenizer) {
  if (const std::string& path = config_.text("load_parameters_path"); path.empty()) {
    learner_.initialize_parameters();
  } else {
    const Checkpoint weights = base ? *base : open_weights(path);
    learner_.load_parameters(weights);
    warn_of_model_changes(weights, config_, tokenizer);
    log_info("loaded the weights of {}", weights.path());
  }
  if (adapter_path(config_).empty()) return;
  const Adapter adapter = Adapter::open(adapter_path(config_), ModelOptions::from(config_),
                                        base ? &base->store() : nullptr);
  if (base) adapter.warn_of_other_base(*base);
  adapter.load(learner_.adapter_slots(), learner_.buffers());
  learner_.keep_reference();
  log_info("loaded the adapter {}", adapter.path);
}

void RunState::continue_maxtext_run(const Checkpoint& checkpoint,
                                    const CheckpointContents& contents) {
  const std::optional<int64_t> steps = checkpoint.store().steps_done();
  if (!steps || (!contents.optimizer.empty() &&
                 std::ranges::none_of(checkpoint.store().tensors, &NamedShape::is_optimizer_state)))
    fail("{} holds only weights; load it with load_parameters_path", checkpoint.path());
  checkpoint.load_parameters(contents.parameters, learner_.buffers());
  checkpoint.load_optimizer(contents.optimizer, learner_.buffers());
  manifest_.step = (next_step_ = *steps) - 1;
  log_info("resuming at step {} from MaxText's {}", next_step_, checkpoint.path());
  if (config_.text("dataset_type") == "synthetic") return;
  log_warning(
      "MaxText's place in the data does not carry over, so the data starts again, in Weft's order");
}

void RunState::open_writers(const CheckpointContents& contents) {
  const std::string& base = config_.text("base_output_directory");
  if (!config_.flag("enable_checkpointing")) {
    if (!base.empty() && !is_remote(base)) make_directories(base);
    return;
  }
  CheckpointOptions options = {config_.text("checkpoint_dir"), std::nullopt,
                               config_.flag("async_checkpointing")};
  if (!config_.is_null("max_num_checkpoints_to_keep"))
    options.keep = config_.integer("max_num_checkpoints_to_keep");
  if (options.in_background && !learner_.has_room_for_snapshots(local_directory_.empty() ? 1 : 2)) {
    log_info("a copy of the state would not fit in memory, so training pauses for each checkpoint");
    options.in_background = false;
  }
  writer_.emplace(options, contents, processes_);
  if (local_directory_.empty()) return;
  require_local(local_directory_);
  local_writer_.emplace(CheckpointOptions{local_directory_, 1, options.in_background, true},
                        contents, processes_);
}

std::optional<Checkpoint> RunState::newest_checkpoint(const CheckpointContents& contents) {
  std::optional<Checkpoint> own = own_checkpoint(config_);
  if (own) saved_step_ = saved_steps(config_.text("checkpoint_dir")).back();
  processes_.require_same("the run's newest checkpoint", std::to_string(saved_step_));
  if (local_writer_) {
    if (auto local = newest_local_checkpoint(local_directory_, contents, saved_step_, processes_))
      return local;
  }
  const std::string& other = config_.text("load_full_state_path");
  return own || other.empty() ? own : Checkpoint(other);
}

void RunState::complete_step(const DataPosition& position, bool is_finite) {
  manifest_.step = next_step_++;
  manifest_.data_position = position;
  is_finite_ = is_finite;
  for (std::optional<CheckpointWriter>* writer : {&writer_, &local_writer_}) {
    if (*writer) (*writer)->check();
  }
}

bool RunState::is_save_due(int64_t step) const {
  return writer_ && (step == 0 ? config_.flag("save_checkpoint_on_start")
                               : step % config_.integer("checkpoint_period") == 0);
}

bool RunState::is_local_save_due(int64_t step) const {
  return local_writer_ && step % config_.integer("local_checkpoint_period") == 0;
}

bool RunState::may_save_after(int64_t step) const {
  return is_save_due(step) || is_local_save_due(step);
}

void RunState::save_if_due() {
  bool is_due = is_save_due(manifest_.step);
  if (is_finite_ && is_local_save_due(manifest_.step)) {
    local_writer_->save(manifest_, learner_.buffers());
    is_due |= is_backup_due();
  }
  if (is_due) save();
}

// The ranks' clocks differ, so they vote.
bool RunState::is_backup_due() {
  if (!config_.flag("enable_multi_tier_checkpointing")) return false;
  const auto has_passed = [&](const std::string& unit, double amount) {
    const std::string key = "multi_tier_checkpointing_backup_interval_" + unit;
    return !config_.is_null(key) && config_.real(key) > 0 && amount >= config_.real(key);
  };
  const bool is_due = has_passed("minutes", since_save_.seconds() / 60) ||
                      has_passed("steps", static_cast<double>(manifest_.step - saved_step_));
  return processes_.minimum(is_due ? 1 : 0) == 1;
}

bool RunState::is_save_due_by_clock() {
  const double minutes = config_.real("checkpoint_period_minutes");
  return writer_ && minutes > 0 &&
         processes_.minimum(since_save_.seconds() >= 60 * minutes ? 1 : 0) == 1;
}

void RunState::check_folder() {
  if (writer_) writer_->require_folder();
}

void RunState::save() {
  if (!writer_ || next_step_ - 1 == saved_step_) return;
  saved_step_ = manifest_.step;
  since_save_ = Stopwatch();
  if (is_finite_) {
    writer_->save(manifest_, learner_.buffers());
  } else {
    log_warning("step {} is not saved: its weights are not finite", manifest_.step);
  }
}

void RunState::finish_saving() {
  for (std::optional<CheckpointWriter>* writer : {&writer_, &local_writer_}) {
    if (*writer) (*writer)->wait();
  }
}

}  // namespace weft
