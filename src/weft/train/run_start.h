#pragma once

#include <optional>

#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/writer.h"
#include "weft/train/learner.h"
#include "weft/train/resume.h"

namespace weft {

// Gives a run its starting state, and notes in its manifest where that came from.
// Every rank makes the same calls.
class RunStart {
 public:
  // Under LoRA, this checks the base and the adapter. Only a run that `saves` identifies them.
  RunStart(const StartingPoint& point, bool saves, Processes& processes, Learner& learner,
           Manifest& manifest);

  // Those that the run's checkpoints hold. With a base, those are what differs from it: what the
  // run trains, and what came with the run that it resumes or the adapter that it restores.
  std::vector<TensorSlot> parameters_to_save() const;

  // From the weights and the adapter that the job names, or from the seed.
  void begin(const CheckpointContents& contents);
  // From the run's own checkpoint, or failing that from load_full_state_path. Gives the next step.
  int64_t resume(const std::optional<Checkpoint>& own, const CheckpointContents& contents,
                 const ResumeOptions& options, BatchSource& data,
                 const std::optional<Tokenizer>& tokenizer);

 private:
  // The weights that this run's checkpoints name, and so need not hold.
  void open_frozen_base();
  // That of lora.lora_restore_path, if there is one. Throws if it is not the base's.
  void open_adapter();
  void record_start(const std::string& key, const std::string& path);

  const StartingPoint& point_;
  bool saves_;
  Processes& processes_;
  Learner& learner_;
  Manifest& manifest_;
  // These are for a run with adapters.
  std::optional<Manifest> resumed_;
  std::optional<Checkpoint> base_;
  std::optional<Adapter> adapter_;
};

}  // namespace weft
