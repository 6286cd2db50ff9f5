#include "weft/train/learner.h"

#include <bit>
#include <cstring>

#include "weft/backend/host.h"
#include "weft/base/error.h"
#include "weft/nn/adapters.h"

namespace weft {
namespace {

// Starts reading them. The result waits for that run alone, whatever has been run since.
std::function<Metrics()> promised_metrics(const Program& program, const Buffers& buffers) {
  std::vector<std::tuple<std::string, DType, Buffer::Promise>> promises;
  for (const std::string& name : program.output_names()) {
    if (!name.starts_with(StepPrograms::kMetrics)) continue;
    const Buffer& buffer = *buffers.at(name);
    promises.emplace_back(name.substr(StepPrograms::kMetrics.size()), buffer.type().dtype,
                          buffer.read_later(0));
  }
  return [promises = std::move(promises)] {
    Metrics metrics;
    for (const auto& [name, dtype, promise] : promises) {
      int32_t word = 0;
      std::memcpy(&word, promise().data(), sizeof word);
      metrics.values[name] =
          is_float(dtype) ? std::bit_cast<float>(word) : static_cast<double>(word);
    }
    return metrics;
  };
}

}  // namespace

Learner::Learner(const StepOptions& options, Runtime& runtime, const std::string& name)
    : runtime_(runtime),
      programs_(options, runtime.backend().target(options.compile)),
      plan_(programs_, runtime.backend(), available_bytes()),
      rows_(options.rows) {
  plan_.require_fits();
  weights_ = &runtime.add_weights(name, programs_.weight_layout());
  for (const FrozenModel& frozen : programs_.frozen_models()) {
    if (frozen.weights == nullptr)
      runtime.add_weights(frozen.name,
                          {options.model, programs_.placement().of_group(frozen.name)});
  }
  allocate_for(plan_.training->program);
  if (plan_.evaluation) allocate_for(plan_.evaluation->program);
}

int64_t Learner::available_bytes() const {
  std::vector<const Weights*> borrowed;
  for (const FrozenModel& frozen : programs_.frozen_models()) {
    if (frozen.weights != nullptr) borrowed.push_back(frozen.weights);
  }
  return runtime_.available_bytes(borrowed);
}

void Learner::allocate_for(const Program& program) {
  weights_->lend(program, buffers_);
  for (const auto& [name, lender] : programs_.frozen_models())
    (lender == nullptr ? runtime_.weights(name) : *lender).lend(program, buffers_, name);
  runtime_.allocate_missing(program, buffers_);
}

bool Learner::has_room_for_snapshots(int count) const {
  if (!plan_.target.has_host_memory)
    return plan_.need.total_bytes() + count * plan_.need.buffer_bytes() <= plan_.available_bytes;
  int64_t bytes = 0;
  for (const auto& [name, buffer] : buffers_)
    bytes += buffer->type().shape.elements() * size_of(DType::kFloat32);
  return 2 * count * bytes * std::ssize(runtime_.devices()) <= cpu::available_memory();
}

void Learner::initialize_parameters() {
  if (!weights_->layout().matrices.packed().empty())
    fail("lora.lora_weight_qtype rounds the weights of a checkpoint; set load_parameters_path");
  weights_->initialize(programs_.options().seed);
  // A new buffer's zeros would have to be sent from the host.
  if (plan_.target.has_host_memory)
    runtime_.run_once(programs_.optimizer_initialization(), buffers_);
  finish_start();
}

void Learner::load_parameters(const Checkpoint& checkpoint) {
  weights_->load(checkpoint, programs_.options().seed);
  finish_start();
}

void Learner::finish_start() {
  // Checkpoints also hold the parameters that no step reads.
  buffers_.insert(weights_->buffers().begin(), weights_->buffers().end());
  if (const auto& adapters = programs_.model().tuning.adapters;
      adapters && adapters->has_magnitudes)
    runtime_.run_once(programs_.magnitude_initialization(), buffers_, programs_.options().compile);
  take_snapshots();
}

void Learner::take_snapshots() {
  for (const FrozenModel& frozen : programs_.frozen_models()) {
    if (frozen.weights == nullptr) runtime_.weights(frozen.name).assign_from(*weights_);
  }
}

void Learner::feed(const BatchInput& input, const Batch& batch, int64_t passes) const {
  if (plan_.target.max_documents > 0) require_packed_rows(batch, plan_.target.max_documents);
  const Objective& objective = *programs_.options().objective;
  std::optional<Batch> completed;
  if (!objective.fields().empty())
    objective.add_fields(completed.emplace(batch), batch.rows / passes);
  input.feed(buffers_, runtime_.devices(), completed ? *completed : batch, passes);
}

std::function<Metrics()> Learner::start_step(const Batch& batch, int64_t step) {
  const StepOptions& options = programs_.options();
  if (const int64_t rows = batch.rows / options.accumulation_steps; rows != rows_) {
    const Program program =
        with_layers_scheduled(programs_.training(rows, plan_.remat), plan_.layers);
    plan_.training = {program, runtime_.backend().compile(program, options.compile)};
    rows_ = rows;
    std::erase_if(buffers_,
                  [&](const auto& entry) { return programs_.training_batch().owns(entry.first); });
    allocate_for(program);
  }
  feed(programs_.training_batch(), batch, options.accumulation_steps);
  for (int device = 0; device < std::ssize(runtime_.devices()); ++device)
    buffers_.at(StepPrograms::kStep)->assign(std::vector{static_cast<int32_t>(step)}, device);
  plan_.training->executable->run(buffers_);
  weights_->note_update();
  return promised_metrics(plan_.training->program, buffers_);
}

Metrics Learner::evaluate(const Batch& batch) {
  if (!plan_.evaluation) fail("there is no evaluation without eval_interval");
  feed(programs_.evaluation_batch(), batch, 1);
  plan_.evaluation->executable->run(buffers_);
  return promised_metrics(plan_.evaluation->program, buffers_)();
}

}  // namespace weft
