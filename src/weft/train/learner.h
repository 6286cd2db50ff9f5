#pragma once

#include <memory>
#include <string>

#include "weft/backend/memory_need.h"
#include "weft/train/training_plan.h"

namespace weft {

// A model and its optimizer on a back end: batches go in and metrics come out.
class Learner {
 public:
  // Picks the remat policy and, only if the run then fits, allocates. The state starts as zeros.
  Learner(const Config& config, Backend& backend, const CompileOptions& options);

  const StepPrograms& programs() const { return programs_; }
  const TrainingPlan& plan() const { return plan_; }
  const Buffers& buffers() const { return buffers_; }
  const std::string& remat_policy() const { return plan_.remat_name; }
  // For each device.
  int64_t planned_bytes() const { return plan_.need.total_bytes(); }
  // Of those, the weights, the optimizer's state and the batch.
  int64_t state_bytes() const { return plan_.need.buffer_bytes(); }
  // Whether this many copies of the state would fit as well.
  bool has_room_for_snapshots(int count) const;
  std::vector<TensorSlot> parameter_slots() const {
    return programs_.placement().parameter_slots(devices_);
  }
  std::vector<TensorSlot> optimizer_slots() const {
    return programs_.placement().optimizer_slots(devices_);
  }

  void initialize_parameters();
  // All but the adapters, which start anew.
  void load_parameters(const Checkpoint& checkpoint);
  // The parameters as they are now become DPO's reference, if there is one.
  void keep_reference();
  // The batch holds the rows of every accumulation step.
  StepMetrics train_step(const Batch& batch, int64_t step) { return start_step(batch, step)(); }
  // The same, but the step may still be running. The result waits for it, and is called once.
  std::function<StepMetrics()> start_step(const Batch& batch, int64_t step);
  EvalMetrics evaluate(const Batch& batch);

 private:
  // Fills what follows from the weights.
  void finish_start();
  void feed(const BatchInput& input, const Batch& batch, int64_t passes) const;

  Backend& backend_;
  StepPrograms programs_;
  std::vector<int64_t> devices_;
  TrainingPlan plan_;
  int64_t rows_;  // In a pass of the program that the plan now holds.
  Buffers buffers_;
};

}  // namespace weft
