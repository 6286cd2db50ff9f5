#include "weft/train/run_start.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"
#include "weft/train/adapter_state.h"

namespace weft {
namespace {

int64_t steps_of_maxtext_run(const Checkpoint& checkpoint, bool needs_state) {
  const std::optional<int64_t> steps = checkpoint.store().steps_done();
  if (!steps || (needs_state &&
                 std::ranges::none_of(checkpoint.store().tensors, &NamedShape::is_optimizer_state)))
    fail("{} holds only weights; load it with load_parameters_path", checkpoint.path());
  return *steps;
}

}  // namespace

RunStart::RunStart(const StartingPoint& point, bool saves, Processes& processes, Learner& learner,
                   Manifest& manifest)
    : point_(point), saves_(saves), processes_(processes), learner_(learner), manifest_(manifest) {
  if (!learner.programs().model().tuning.adapters) return;
  // A rank may have lost a local one.
  if (processes.minimum(point.resumed ? 1 : 0) == 1) resumed_ = point.resumed;
  open_frozen_base();
  if (!resumed_) adapter_ = restored_adapter(point, learner, base_, processes);
}

void RunStart::open_frozen_base() {
  if (resumed_ ? !resumed_->base : point_.weights.value.empty()) return;
  base_ = resumed_ ? open_base(*resumed_->base, point_.checkpoint_dir, point_.weights, processes_,
                               point_.opened)
                   : open_stack(point_.weights, point_.adapter, point_.opened).models.back();
  if (!saves_) return;
  const Strings places = processes_.gather_results(Channel::kMain, [&] {
    return processes_.rank() == 0
               ? secure_base(*base_, parent_of(absolute_path(point_.checkpoint_dir)))
               : "";
  });
  manifest_.base = resumed_ && !resumed_->base->checksum.empty()
                       ? *resumed_->base
                       : describe_base(*base_, point_.model.vision.has_value(), processes_);
  manifest_.base->path = places[0];
}

std::vector<TensorSlot> RunStart::parameters_to_save() const {
  return slots_to_save(learner_, base_.has_value(), resumed_, adapter_);
}

void RunStart::begin(const CheckpointContents& contents) {
  // No local checkpoint was whole after all.
  if (resumed_) adapter_ = restored_adapter(point_, learner_, base_, processes_);
  if (point_.weights.value.empty()) {
    learner_.initialize_parameters();
  } else {
    const Checkpoint weights = base_ ? *base_ : open_weights(point_.weights, point_.opened);
    record_start(kWeightsKey, weights.path());
    learner_.load_parameters(base_ ? weights_under(adapter_, weights, learner_) : weights);
    log_info("loaded the weights of {}", weights.path());
  }
  if (!adapter_) return;
  record_start(kAdapterKey, adapter_->path);
  adapter_->load(contents.parameters, learner_.buffers());
  learner_.take_snapshots();
  log_info("loaded the adapter {}", adapter_->path);
}

int64_t RunStart::resume(const std::optional<Checkpoint>& own, const CheckpointContents& contents,
                         const ResumeOptions& options, BatchSource& data,
                         const std::optional<Tokenizer>& tokenizer) {
  const std::string& other = point_.full_state;
  const Checkpoint& checkpoint = own ? *own : point_.opened.at(other);
  int64_t step = 0;
  if (checkpoint.kind() == Checkpoint::Kind::kOrbax) {
    step = steps_of_maxtext_run(checkpoint, !contents.optimizer.empty());
    log_info("resuming at step {} from MaxText's {}", step, checkpoint.path());
    // MaxText's order is not Weft's, so what carries over is how much of the data has been read.
    data.skip(options.rows_before(step));
  } else {
    step = manifest_of_run(checkpoint).step + 1;
    if (own) keep_start(checkpoint, point_, processes_, manifest_);
    // A run may also name its own newest checkpoint, to change its data where it is.
    const bool is_named =
        !own || (names_own_run(point_.checkpoint_dir, other) && lies_within(own->path(), other));
    resume_data(checkpoint, is_named, point_, options, data, tokenizer);
    log_info("resuming at step {} from {}", step, checkpoint.path());
  }
  if (!own) record_start(kFullStateKey, checkpoint.path());
  if (base_) {
    // A pipeline stage's local checkpoint has no adapter if its layers have none.
    const bool has_adapter = checkpoint.manifest() && checkpoint.manifest()->has_adapters();
    learner_.load_parameters(weights_under(
        has_adapter ? std::optional(Adapter::of(checkpoint)) : std::nullopt, *base_, learner_));
  }
  checkpoint.load_parameters(contents.parameters, learner_.buffers());
  checkpoint.load_optimizer(contents.optimizer, learner_.buffers());
  manifest_.step = step - 1;
  return step;
}

void RunStart::record_start(const std::string& key, const std::string& path) {
  if (!saves_) return;
  if (processes_.rank() == 0) make_lasting(path);
  manifest_.starts[key] = key == kWeightsKey && manifest_.base
                              ? WeightsIdentity{absolute_path(path), "", manifest_.base->checksum}
                              : identify_start(point_, key, path, processes_);
}

}  // namespace weft
