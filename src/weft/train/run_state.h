#pragma once

#include <optional>

#include "weft/base/stopwatch.h"
#include "weft/checkpoint/local.h"
#include "weft/checkpoint/writer.h"
#include "weft/data/source.h"
#include "weft/train/learner.h"
#include "weft/train/resume.h"

namespace weft {

struct RunStateOptions {
  bool saves = false;
  std::string output_directory;  // Which holds the run's folder, and its neighbours'.
  int64_t period = 10000;
  double period_minutes = 0;  // 0: never by the clock.
  bool saves_first_step = false;
  bool in_background = true;
  std::optional<int64_t> keep;  // How many of the newest. Nothing: all.
  bool keeps_best = false;
  std::optional<LocalCheckpoints> local;
  int64_t local_period = 1;
  // After how long a local save goes to the run's folder too. 0: no such limit.
  double backup_minutes = 0;
  double backup_steps = 0;
  std::map<std::string, std::string> saved_keys;  // For the manifest.
  ResumeOptions resume;
};

// How far a run has come: restores that at the start, and saves it when asked.
// Every rank makes the same calls.
class RunState {
 public:
  // Takes the run's directories, and gives the learner and the data their starting state: from the
  // run's newest checkpoint, from a load_* path, or from the seed.
  // `state` names the buffers beside the parameters that a checkpoint holds and a resume restores,
  // such as the optimizer's. Throws if the run has saved again since `point` was found.
  RunState(RunStateOptions options, const StartingPoint& point, Processes& processes,
           Learner& learner, std::vector<TensorSlot> state, BatchSource& data,
           const std::optional<Tokenizer>& tokenizer);

  int64_t next_step() const { return next_step_; }
  void complete_step(const DataPosition& position, bool is_finite);

  // Whether save_if_due() could need the state as it is after that step.
  bool may_save_after(int64_t step) const { return is_save_due(step) || is_local_save_due(step); }
  // Makes the saves that the options ask for after the last step.
  void save_if_due();
  // Whether checkpoint_period_minutes have passed on every rank. If so, the caller finishes its
  // step and calls save(), whose checkpoint lasts only until the next.
  bool is_save_due_by_clock();
  // Throws on every rank if the run's folder, or its claim on it, is gone. The caller should then
  // finish its step, and call save() and finish_saving().
  void check_folder();
  // Writes nothing if checkpointing is off or nothing is new. Never saves weights that are not
  // finite.
  void save();
  void finish_saving();
  // Of the state as it is. `data` identifies what was evaluated. Saves it if it is the best so far.
  void note_evaluation(double loss, const std::string& data);

 private:
  void open_writers(const StartingPoint& point, const CheckpointContents& contents);
  std::optional<Checkpoint> checkpoint_to_resume(const StartingPoint& point,
                                                 const CheckpointContents& contents);
  void find_best(const StartingPoint& point);
  bool is_save_due(int64_t step) const;
  bool is_local_save_due(int64_t step) const;
  bool is_backup_due();

  RunStateOptions options_;
  Processes& processes_;
  Learner& learner_;
  std::string local_directory_;
  std::optional<CheckpointWriter> writer_;
  std::optional<CheckpointWriter> local_writer_;
  Manifest manifest_;
  std::optional<BestCheckpoint> best_;
  int64_t next_step_ = 0;
  int64_t saved_step_ = -1;  // In the run's own folder.
  Stopwatch since_save_;
  // The same, without the saves by the clock.
  int64_t backed_up_step_ = -1;
  Stopwatch since_backup_;
  bool is_clock_due_ = false;
  bool is_finite_ = true;
};

}  // namespace weft
