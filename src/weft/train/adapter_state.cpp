#include "weft/train/adapter_state.h"

#include "weft/base/error.h"
#include "weft/checkpoint/formats/views.h"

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

}  // namespace

std::optional<Adapter> restored_adapter(const StartingPoint& point, const Learner& learner,
                                        const std::optional<Checkpoint>& base,
                                        Processes& processes) {
  if (point.adapter.value.empty()) return std::nullopt;
  Adapter adapter =
      Adapter::open(point.adapter, point.model, base ? &base->store() : nullptr, point.opened);
  if (!base) {
    if (!adapter.replacements.empty())
      fail("the adapter {} replaces weights of its base; set load_parameters_path to that",
           adapter.path);
    return adapter;
  }
  adapter.require_base(*base, processes, point.opened);
  adapter.forget_copies_of(*base, learner.programs().model().tuning.adapters->whole);
  return adapter;
}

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

std::vector<TensorSlot> slots_to_save(const Learner& learner, bool has_base,
                                      const std::optional<Manifest>& resumed,
                                      const std::optional<Adapter>& restored) {
  std::vector<TensorSlot> slots = learner.parameter_slots();
  const ModelOptions& model = learner.programs().model();
  if (!model.tuning.adapters) return slots;
  const Adapters& adapters = *model.tuning.adapters;
  const std::set<std::string> brought =
      restored ? brought_by(*restored, model) : std::set<std::string>();
  std::erase_if(slots, [&](const TensorSlot& slot) {
    if (brought.contains(slot.name) || (resumed && resumed->tensors.contains(slot.name)))
      return false;
    if (is_adapter_name(slot.name)) return !adapters.sizes.contains(adapted_name(slot.name));
    return has_base && !adapters.whole.contains(slot.name);
  });
  return slots;
}

}  // namespace weft
