#pragma once

#include "weft/runtime/runtime.h"
#include "weft/train/training_plan.h"

namespace weft {

// A model and its optimizer on a runtime: batches go in and metrics come out.
class Learner {
 public:
  // Adds the model's weights to the runtime under that name, and any snapshot of them under its
  // own. Picks the remat policy and, only if the run then fits, allocates. The state starts as
  // zeros.
  Learner(const StepOptions& options, Runtime& runtime, const std::string& name = "policy");

  Weights& weights() const { return *weights_; }
  const StepPrograms& programs() const { return programs_; }
  const TrainingPlan& plan() const { return plan_; }
  // Those that it borrows, and its own.
  const Buffers& buffers() const { return buffers_; }
  // Whether this many copies of the state would fit as well.
  bool has_room_for_snapshots(int count) const;
  std::vector<TensorSlot> parameter_slots() const { return weights_->slots(); }
  std::vector<TensorSlot> optimizer_slots() const {
    return programs_.placement().optimizer_slots(runtime_.devices());
  }

  void initialize_parameters();
  // All but the adapters, which start anew.
  void load_parameters(const Checkpoint& checkpoint);
  // The parameters as they are now become the objective's snapshots, such as DPO's reference.
  void take_snapshots();
  // The batch holds the rows of every microbatch. The step may still be running afterwards; the
  // result waits for it, and is called once.
  std::function<Metrics()> start_step(const Batch& batch, int64_t step);
  Metrics evaluate(const Batch& batch);

 private:
  int64_t available_bytes() const;
  void allocate_for(const Program& program);
  // Fills what follows from the weights.
  void finish_start();
  void feed(const BatchInput& input, const Batch& batch, int64_t passes) const;

  Runtime& runtime_;
  StepPrograms programs_;
  TrainingPlan plan_;
  Weights* weights_ = nullptr;
  int64_t rows_;  // In a microbatch of the program that the plan now holds.
  Buffers buffers_;
};

}  // namespace weft
