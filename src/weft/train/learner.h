#pragma once

#include <memory>
#include <string>

#include "weft/backend/memory_need.h"
#include "weft/train/step_programs.h"

namespace weft {

// A model and its optimizer on a back end: batches go in and metrics come out.
class Learner {
 public:
  // Picks the remat policy and, only if the run then fits, allocates. The state starts as zeros.
  Learner(const Config& config, Backend& backend);

  const StepPrograms& programs() const { return programs_; }
  const Buffers& buffers() const { return buffers_; }
  const std::string& remat_policy() const { return remat_name_; }
  // For each device.
  int64_t planned_bytes() const { return need_.total_bytes(); }
  // Of those, the weights, the optimizer's state and the batch.
  int64_t state_bytes() const { return need_.buffer_bytes(); }
  // Whether this many copies of the state would fit as well.
  bool has_room_for_snapshots(int count) const {
    return planned_bytes() + count * state_bytes() <= available_bytes_;
  }
  std::vector<TensorSlot> parameter_slots() const {
    return programs_.placement().parameter_slots(devices_);
  }
  std::vector<TensorSlot> optimizer_slots() const {
    return programs_.placement().optimizer_slots(devices_);
  }

  void initialize_parameters();
  // The batch holds the rows of every accumulation step.
  StepMetrics train_step(const Batch& batch, int64_t step);
  EvalMetrics evaluate(const Batch& batch);

 private:
  struct Compiled {
    int64_t rows = 0;
    std::unique_ptr<Executable> executable;
  };

  Backend& backend_;
  StepPrograms programs_;
  std::vector<int64_t> devices_;
  int64_t available_bytes_;
  std::string remat_name_;
  RematPolicy remat_;
  MemoryNeed need_;
  Compiled training_;
  std::unique_ptr<Executable> evaluation_;
  Buffers buffers_;
};

}  // namespace weft
