#include "weft/train/learner.h"

#include "weft/backend/host.h"
#include "weft/base/error.h"
#include "weft/nn/adapters.h"

namespace weft {

Learner::Learner(const Config& config, Backend& backend, const CompileOptions& options)
    : backend_(backend),
      programs_(config, backend.target(options)),
      devices_(backend.local_devices()),
      plan_(config, programs_, backend, options),
      rows_(config.integer("micro_batch_size_to_train_on")) {
  plan_.require_fits();
  backend_.allocate_missing(plan_.training->program, buffers_);
  if (plan_.evaluation) backend_.allocate_missing(plan_.evaluation->program, buffers_);
}

bool Learner::has_room_for_snapshots(int count) const {
  if (!plan_.target.has_host_memory)
    return planned_bytes() + count * state_bytes() <= plan_.available_bytes;
  int64_t bytes = 0;
  for (const auto& [name, buffer] : buffers_)
    bytes += buffer->type().shape.elements() * size_of(DType::kFloat32);
  return 2 * count * bytes * std::ssize(devices_) <= cpu::available_memory();
}

void Learner::initialize_parameters() {
  if (!programs_.narrow_weights().packed().empty())
    fail("lora.lora_weight_qtype rounds the weights of a checkpoint; set load_parameters_path");
  backend_.run_once(programs_.initialization(), buffers_, plan_.compile_options);
  finish_start();
}

void Learner::load_parameters(const Checkpoint& checkpoint) {
  std::vector<TensorSlot> slots = parameter_slots();
  const size_t adapters =
      std::erase_if(slots, [](const TensorSlot& slot) { return is_adapter_name(slot.name); });
  programs_.narrow_weights().load(checkpoint, std::move(slots), buffers_);
  if (adapters > 0)
    backend_.run_once(programs_.adapter_initialization(), buffers_, plan_.compile_options);
  finish_start();
}

void Learner::finish_start() {
  if (const auto& adapters = programs_.model().tuning.adapters;
      adapters && adapters->has_magnitudes)
    backend_.run_once(programs_.magnitude_initialization(), buffers_, plan_.compile_options);
  keep_reference();
}

void Learner::keep_reference() {
  if (programs_.model().tuning.keeps_reference)
    backend_.run_once(programs_.reference_initialization(), buffers_, plan_.compile_options);
}

void Learner::feed(const BatchInput& input, const Batch& batch, int64_t passes) const {
  if (plan_.target.max_documents > 0) require_packed_rows(batch, plan_.target.max_documents);
  input.feed(buffers_, devices_, batch, passes);
}

std::function<StepMetrics()> Learner::start_step(const Batch& batch, int64_t step) {
  if (const int64_t rows = batch.rows / programs_.accumulation_steps(); rows != rows_) {
    const Program program =
        with_layers_scheduled(programs_.training(rows, plan_.remat), plan_.layers);
    plan_.training = {program, backend_.compile(program, plan_.compile_options)};
    rows_ = rows;
    std::erase_if(buffers_,
                  [&](const auto& entry) { return programs_.training_batch().owns(entry.first); });
    backend_.allocate_missing(program, buffers_);
  }
  feed(programs_.training_batch(), batch, programs_.accumulation_steps());
  StepPrograms::feed_step(buffers_, static_cast<int>(devices_.size()), step);
  plan_.training->executable->run(buffers_);
  return StepPrograms::promised_metrics(buffers_);
}

EvalMetrics Learner::evaluate(const Batch& batch) {
  if (!plan_.evaluation) fail("there is no evaluation without eval_interval");
  feed(programs_.evaluation_batch(), batch, 1);
  plan_.evaluation->executable->run(buffers_);
  return StepPrograms::evaluation_metrics(buffers_);
}

}  // namespace weft
