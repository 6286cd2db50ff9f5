#pragma once

#include <optional>

#include "weft/checkpoint/reader.h"
#include "weft/checkpoint/writer.h"
#include "weft/train/learner.h"

namespace weft {

// How far a run has come: restores that at the start, and saves it when asked.
class RunState {
 public:
  // Takes the run's directory, and gives the learner and the data their starting state: from the
  // run's newest checkpoint, from a load_* path, or from the seed.
  RunState(const Config& config, Learner& learner, BatchSource& data,
           const std::optional<Tokenizer>& tokenizer);

  int64_t next_step() const { return next_step_; }
  void complete_step(const DataPosition& position, bool is_finite);

  // Whether the last step is one that the configuration saves.
  bool is_save_due() const;
  // Does nothing if checkpointing is off or nothing is new. Never saves weights that are not
  // finite.
  void save();
  void finish_saving();

 private:
  void resume(const Checkpoint& checkpoint, BatchSource& data,
              const std::optional<Tokenizer>& tokenizer);

  const Config& config_;
  Learner& learner_;
  std::optional<CheckpointWriter> writer_;
  Manifest manifest_;
  int64_t next_step_ = 0;
  bool is_saved_ = true;
  bool is_finite_ = true;
};

}  // namespace weft
