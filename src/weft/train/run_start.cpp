#include "weft/train/run_start.h"

#include <algorithm>
#include <set>

#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// Otherwise the layers of a stack that have no adapter would hide one that was put there.
bool applies_any_factors(const Adapters& adapters) {
  return !adapters.has_magnitudes && adapters.whole.empty() &&
         std::ranges::all_of(adapters.sizes, [&](const auto& entry) {
           return entry.second == adapters.sizes.begin()->second;
         });
}

std::set<std::string> brought_by(const Adapter& restored, const ModelOptions& model) {
  std::set<std::string> names;
  for (const NamedShape& weight : restored.replacements) names.insert(weight.name);
  if (restored.tables.is_tied && !model.tied && restored.replaces(kEmbeddingName))
    names.insert(kHeadName);
  const Adapters& adapters = *model.tuning.adapters;
  if (!applies_any_factors(adapters)) return names;
  for (const NamedShape& factor : restored.factors) {
    if (restored.sizes.at(adapted_name(factor.name)) == adapters.sizes.begin()->second)
      names.insert(factor.name);
  }
  return names;
}

// All of the learner's weights but the adapters' factors: the base's, or the adapter's whole ones.
Checkpoint weights_under(const std::optional<Adapter>& adapter, const Checkpoint& base,
                         const Learner& learner) {
  // Only an adapter resizes its base.
  Tables tables = Tables::of(learner.programs().model());
  tables.vocab = 0;
  const std::shared_ptr<TensorStore> store =
      replaced_store(adapter ? replaced_store(base.shared_store(), *adapter) : base.shared_store(),
                     {.tables = tables});
  return store == base.shared_store() ? base : base.with_tensors_of(store);
}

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
  if (!resumed_) open_adapter();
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

void RunStart::open_adapter() {
  if (point_.adapter.value.empty()) return;
  adapter_ =
      Adapter::open(point_.adapter, point_.model, base_ ? &base_->store() : nullptr, point_.opened);
  if (base_) {
    adapter_->require_base(*base_, processes_, point_.opened);
    adapter_->forget_copies_of(*base_, learner_.programs().model().tuning.adapters->whole);
  } else if (!adapter_->replacements.empty()) {
    fail("the adapter {} replaces weights of its base; set load_parameters_path to that",
         adapter_->path);
  }
}

std::vector<TensorSlot> RunStart::parameters_to_save() const {
  std::vector<TensorSlot> slots = learner_.parameter_slots();
  const ModelOptions& model = learner_.programs().model();
  if (!model.tuning.adapters) return slots;
  const Adapters& adapters = *model.tuning.adapters;
  const std::set<std::string> brought =
      adapter_ ? brought_by(*adapter_, model) : std::set<std::string>();
  std::erase_if(slots, [&](const TensorSlot& slot) {
    if (brought.contains(slot.name) || (resumed_ && resumed_->tensors.contains(slot.name)))
      return false;
    if (is_adapter_name(slot.name)) return !adapters.sizes.contains(adapted_name(slot.name));
    return base_ && !adapters.whole.contains(slot.name);
  });
  return slots;
}

void RunStart::begin(const CheckpointContents& contents) {
  // No local checkpoint was whole after all.
  if (resumed_) open_adapter();
  if (point_.weights.value.empty()) {
    learner_.initialize_parameters();
  } else {
    const Checkpoint weights = base_ ? *base_ : open_weights(point_.weights, point_.opened);
    record_start(kWeightsKey, weights.path());
    learner_.load_parameters(base_ ? weights_under(adapter_, weights, learner_) : weights);
    log_detail("loaded the weights of {}", weights.path());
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
