#pragma once

#include <optional>

#include "weft/base/stopwatch.h"
#include "weft/checkpoint/reader.h"
#include "weft/checkpoint/writer.h"
#include "weft/data/source.h"
#include "weft/train/learner.h"

namespace weft {

struct Adapter;

// How far a run has come: restores that at the start, and saves it when asked.
// Every rank makes the same calls.
class RunState {
 public:
  // Takes the run's directories, and gives the learner and the data their starting state: from the
  // run's newest checkpoint, from a load_* path, or from the seed.
  RunState(const Config& config, Processes& processes, Learner& learner, BatchSource& data,
           const std::optional<Tokenizer>& tokenizer);

  int64_t next_step() const { return next_step_; }
  void complete_step(const DataPosition& position, bool is_finite);

  // Whether save_if_due() could need the state as it is after that step.
  bool may_save_after(int64_t step) const;
  // Makes the saves that the configuration asks for after the last step.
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

 private:
  // Under LoRA, the weights that this run's checkpoints name, and so need not hold.
  std::optional<Checkpoint> open_frozen_base(const std::optional<Manifest>& resumed);
  void open_writers(const CheckpointContents& contents);
  Retention retention() const;
  std::optional<Checkpoint> newest_checkpoint(const CheckpointContents& contents);
  void start(const std::optional<Checkpoint>& base, const std::optional<Adapter>& adapter,
             const std::vector<TensorSlot>& saved);
  void record_start(const std::string& key, const std::string& path);
  void continue_maxtext_run(const Checkpoint& checkpoint, BatchSource& data);
  bool is_save_due(int64_t step) const;
  bool is_local_save_due(int64_t step) const;
  double backup_interval(const std::string& unit) const;
  bool is_backup_due();

  const Config& config_;
  Processes& processes_;
  Learner& learner_;
  std::string local_directory_;
  std::optional<CheckpointWriter> writer_;
  std::optional<CheckpointWriter> local_writer_;
  Manifest manifest_;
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
