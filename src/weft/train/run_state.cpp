#include "weft/train/run_state.h"

#include <cmath>
#include <set>
#include <utility>

#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"
#include "weft/train/run_start.h"

namespace weft {
namespace {

// The steps of the run that its keys name stay.
Retention retention_of(const RunStateOptions& options, const StartingPoint& point) {
  std::set<int64_t> named;
  for (const char* key : kStartKeys) {
    const std::string& path = point.named_by(key);
    if (!names_own_run(point.checkpoint_dir, path)) continue;
    for (const int64_t step : saved_steps(point.checkpoint_dir)) {
      if (lies_within(path, CheckpointDirectory(point.checkpoint_dir).finished(step)))
        named.insert(step);
    }
  }
  return {options.keep, named,
          options.keep && point.own ? absolute_path(options.output_directory) : ""};
}

}  // namespace

RunState::RunState(RunStateOptions options, const StartingPoint& point, Processes& processes,
                   Learner& learner, std::vector<TensorSlot> state, BatchSource& data,
                   const std::optional<Tokenizer>& tokenizer)
    : options_(std::move(options)), processes_(processes), learner_(learner) {
  manifest_.config = options_.saved_keys;
  RunStart start(point, options_.saves, processes, learner, manifest_);
  const CheckpointContents contents = {start.parameters_to_save(), std::move(state),
                                       tokenizer ? tokenizer->file_contents() : ""};
  open_writers(point, contents);
  const std::optional<Checkpoint> own = checkpoint_to_resume(point, contents);
  if (own || !point.full_state.value.empty()) {
    next_step_ = start.resume(own, contents, options_.resume, data, tokenizer);
  } else {
    start.begin(contents);
  }
  find_best(point);
  point.opened.release();
  manifest_.data_fingerprint = data.fingerprint();
  manifest_.data_position = data.position();
  processes.require_same("the step to start from", std::to_string(next_step_));
  since_save_ = since_backup_ = Stopwatch();
}

void RunState::open_writers(const StartingPoint& point, const CheckpointContents& contents) {
  if (!options_.saves) {
    const std::string& base = options_.output_directory;
    if (!base.empty() && !is_remote(base)) make_directories(base);
    return;
  }
  bool in_background = options_.in_background;
  if (in_background && !learner_.has_room_for_snapshots(options_.local ? 2 : 1)) {
    log_info("a copy of the state would not fit in memory, so training pauses for each checkpoint");
    in_background = false;
  }
  writer_.emplace(
      CheckpointOptions{point.checkpoint_dir, retention_of(options_, point), in_background},
      contents, processes_);
  if (point.own) writer_->trust(*point.own);
  if (!options_.local) return;
  local_directory_ = options_.local->directory_of(processes_.rank(), point.opened);
  local_writer_.emplace(CheckpointOptions{local_directory_, {1, {}, ""}, in_background, true},
                        contents, processes_);
  options_.local->adopt(local_directory_);
}

// Another job may have saved until this one claimed the folder. This one's keys, its data's order
// and its base all came from the checkpoint that it found, so it cannot just take the newer one.
std::optional<Checkpoint> RunState::checkpoint_to_resume(const StartingPoint& point,
                                                         const CheckpointContents& contents) {
  if (!writer_) return std::nullopt;
  const std::vector<int64_t> steps = saved_steps(point.checkpoint_dir);
  if (!steps.empty()) backed_up_step_ = saved_step_ = steps.back();
  processes_.require_same("the run's newest checkpoint", std::to_string(saved_step_));
  const bool is_newest =
      point.own ? lies_within(point.own->path(),
                              CheckpointDirectory(point.checkpoint_dir).finished(saved_step_))
                : steps.empty();
  if (processes_.minimum(is_newest ? 1 : 0) == 0)
    fail(
        "the newest checkpoint in {} changed while this job was starting; start the job again, and "
        "it goes on from there",
        point.checkpoint_dir);
  if (local_writer_) {
    if (auto local = newest_local_checkpoint(local_directory_, contents, saved_step_, processes_,
                                             point.opened)) {
      local_writer_->trust(*local);
      return local;
    }
  }
  return point.own;
}

// A run that stops choosing the best must not go on meaning an old checkpoint.
void RunState::find_best(const StartingPoint& point) {
  if (!writer_ || !point.own) return;
  if (options_.keeps_best) {
    best_ = read_best(point.checkpoint_dir);
    processes_.require_same("the run's best checkpoint", best_ ? std::to_string(best_->step) : "");
    if (best_) writer_->keep_as_best(*best_, false);
  } else if (point.resumed && point.resumed->config.contains("keep_best_checkpoint") &&
             point.resumed->config.at("keep_best_checkpoint") == "true") {
    writer_->forget_best();
  }
}

void RunState::note_evaluation(double loss, const std::string& data) {
  if (!writer_ || !options_.keeps_best) return;
  const bool is_best =
      is_finite_ && std::isfinite(loss) && (!best_ || best_->data != data || loss < best_->loss);
  if (processes_.minimum(is_best ? 1 : 0) == 0) return;
  // Like a save by the clock, it goes once it is of no more use.
  const bool was_clock_due = std::exchange(is_clock_due_, true);
  save();
  is_clock_due_ = was_clock_due;
  writer_->keep_as_best(best_.emplace(BestCheckpoint{manifest_.step, loss, data}), true);
  log_detail("that is the lowest loss so far, so the run now means its step {}", manifest_.step);
}

void RunState::complete_step(const DataPosition& position, bool is_finite) {
  manifest_.step = next_step_++;
  manifest_.data_position = position;
  is_finite_ = is_finite;
  if (writer_) writer_->check();
}

bool RunState::is_save_due(int64_t step) const {
  return writer_ && (step == 0 ? options_.saves_first_step : step % options_.period == 0);
}

bool RunState::is_local_save_due(int64_t step) const {
  return local_writer_ && step % options_.local_period == 0;
}

void RunState::save_if_due() {
  bool is_due = is_save_due(manifest_.step);
  if (is_finite_ && is_local_save_due(manifest_.step)) {
    try {
      local_writer_->save(manifest_, learner_.buffers());
    } catch (const Error&) {
      // It fails on every rank, and the run's own folder may still have room.
      is_clock_due_ = false;
      save();
      writer_->wait();
      throw;
    }
    is_due |= is_backup_due();
  }
  if (!is_due) return;
  const bool was_clock_due = std::exchange(is_clock_due_, false);
  save();
  is_clock_due_ = was_clock_due;
}

// The ranks' clocks differ, so they vote.
bool RunState::is_backup_due() {
  const double minutes = options_.backup_minutes;
  const double steps = options_.backup_steps;
  if (minutes <= 0 && steps <= 0) return false;
  const bool is_due = (minutes > 0 && since_backup_.seconds() / 60 >= minutes) ||
                      (steps > 0 && static_cast<double>(manifest_.step - backed_up_step_) >= steps);
  return processes_.minimum(is_due ? 1 : 0) == 1;
}

bool RunState::is_save_due_by_clock() {
  const double minutes = options_.period_minutes;
  if (!writer_ || minutes == 0) return false;
  // The period counts from a save's end, so that a slow disk does not leave training no time.
  if (writer_->is_busy()) since_save_ = Stopwatch();
  is_clock_due_ = processes_.minimum(since_save_.seconds() >= 60 * minutes ? 1 : 0) == 1;
  return is_clock_due_;
}

void RunState::check_folder() {
  try {
    if (writer_) writer_->require_folder();
  } catch (const Error&) {
    saved_step_ = -1;  // What was saved may have gone with it.
    is_clock_due_ = false;
    throw;
  }
}

void RunState::save() {
  const bool is_by_clock = std::exchange(is_clock_due_, false) && !is_save_due(manifest_.step);
  if (!writer_ || next_step_ == 0) return;
  if (std::exchange(saved_step_, manifest_.step) == manifest_.step) {
    if (!is_by_clock && !is_save_due(saved_step_)) writer_->make_lasting(saved_step_);
  } else if (is_finite_) {
    writer_->save(manifest_, learner_.buffers(), is_by_clock);
  } else {
    log_warning("step {} is not saved: its weights are not finite", manifest_.step);
  }
  since_save_ = Stopwatch();
  if (is_by_clock) return;
  backed_up_step_ = saved_step_;
  since_backup_ = since_save_;
}

void RunState::finish_saving() {
  if (writer_) writer_->wait();
  if (local_writer_) local_writer_->wait();
}

}  // namespace weft
