#include "weft/checkpoint/adapter.h"

#include <algorithm>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/merged.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/safetensors.h"

namespace weft {
namespace {

// An adapter's base may itself be an adapter.
class NestingGuard {
 public:
  explicit NestingGuard(const std::string& path) {
    constexpr int kMostBases = 16;
    if (depth() == kMostBases)
      fail("{} rests on more than {} adapters, or on itself; merge them with `weft convert`", path,
           kMostBases);
    ++depth();
  }
  NestingGuard(const NestingGuard&) = delete;
  ~NestingGuard() { --depth(); }

 private:
  static int& depth() {
    thread_local int count = 0;
    return count;
  }
};

bool may_exist(const std::string& path) { return is_remote(path) || is_at_hand(path); }

}  // namespace

Adapter Adapter::of(const Checkpoint& checkpoint) {
  const std::optional<Manifest>& manifest = checkpoint.manifest();
  if (!manifest || !manifest->has_adapters())
    fail("{} holds no adapter; give a run with lora.enable_lora=true, or a folder with PEFT's {}",
         checkpoint.path(), kPeftConfigFile);
  const auto saved = [&](const char* key) { return checkpoint.saved_value(key); };
  Adapter adapter = {checkpoint.path(),        saved("lora.lora_rank"),
                     saved("lora.lora_alpha"), saved("lora.lora_module_path"),
                     manifest->base,           {},
                     checkpoint.shared_store()};
  std::ranges::copy_if(adapter.store->tensors, std::back_inserter(adapter.factors),
                       [](const NamedShape& tensor) {
                         return is_adapter_name(tensor.name) && !tensor.is_optimizer_state();
                       });
  return adapter;
}

Adapter Adapter::open(const std::string& path, const ModelOptions& model, const TensorStore* base) {
  Adapter adapter =
      is_peft_adapter(path) ? read_peft_adapter(path, model, base) : of(Checkpoint(path));
  if (!model.vision)
    std::erase_if(adapter.factors, [](const NamedShape& factor) { return factor.is_of_vision(); });
  return adapter;
}

void Adapter::load(const std::vector<TensorSlot>& slots, const Buffers& buffers) const {
  Problems problems;
  for (const NamedShape& factor : factors) {
    const auto slot = std::ranges::find(slots, factor.name, &TensorSlot::name);
    if (slot == slots.end()) {
      problems.add("{} has no place; does lora.lora_module_path leave it out?", factor.name);
    } else if (slot->whole.shape != factor.shape) {
      problems.add("{} is {}, but the model needs {}", factor.name, format_shape(factor.shape),
                   format_shape(slot->whole.shape));
    } else {
      const std::vector<float> values = store->read_whole(factor);
      for (const Piece& piece : slot->pieces)
        write_overlap(*buffers.at(slot->buffer), piece, slot->whole,
                      std::as_bytes(std::span(values)));
    }
  }
  problems.raise_if_any(fmt::format("the adapter {} does not fit the model", path));
}

void Adapter::warn_of_other_base(const Checkpoint& weights) const {
  if (base && !base->fingerprint.empty() && base->fingerprint != describe_base(weights).fingerprint)
    log_warning("the adapter {} was trained on {}, whose weights differ from those of {}", path,
                base->path, weights.path());
}

BaseWeights describe_base(const Checkpoint& checkpoint) {
  constexpr size_t kMostSampled = 16;
  std::vector<NamedShape> matrices;
  std::ranges::copy_if(
      checkpoint.store().tensors, std::back_inserter(matrices), [](const NamedShape& tensor) {
        return tensor.name.starts_with("decoder.") && tensor.name.ends_with(".kernel");
      });
  std::ranges::sort(matrices, {}, &NamedShape::name);
  RunningChecksum sum;
  for (const NamedShape& matrix :
       std::span(matrices).first(std::min(kMostSampled, matrices.size()))) {
    Box row = matrix.whole();
    if (row.elements() == 0) continue;
    if (!row.shape.empty()) row.shape[0] = 1;
    const std::vector<float> values = checkpoint.store().read_box(matrix.name, row);
    sum.add(std::as_bytes(std::span(values)));
  }
  return {is_remote(checkpoint.path()) ? checkpoint.path() : canonical_path(checkpoint.path()),
          to_hex(sum.value())};
}

Checkpoint open_base(const BaseWeights& base, const std::string& owner,
                     const std::string& fallback) {
  const std::string advice = fmt::format(
      "Put them back, or name both: load_parameters_path=WEIGHTS lora.lora_restore_path={}", owner);
  const std::string& path = may_exist(base.path) ? base.path : fallback;
  if (path.empty() || !may_exist(path))
    fail("{} holds an adapter for the weights at '{}', which are not there. {}", owner, base.path,
         advice);
  const NestingGuard guard(owner);
  Checkpoint weights = open_weights(path);
  if (!base.fingerprint.empty() && describe_base(weights).fingerprint != base.fingerprint)
    fail("{} holds an adapter for other weights than are now at {}. {}", owner, path, advice);
  return weights;
}

Checkpoint open_weights(const std::string& path, int64_t memory_bytes) {
  if (is_peft_adapter(path)) {
    const Checkpoint base = open_base({peft_base_of(path), ""}, path);
    std::map<std::string, std::string> keys = base.config();
    if (std::ranges::any_of(base.store().tensors, &NamedShape::is_of_vision))
      keys["use_multimodal"] = "true";
    const Adapter adapter = read_peft_adapter(path, model_of(keys, base.path()), &base.store());
    return base.with_tensors_of(merged_store(base.shared_store(), adapter), path);
  }
  Checkpoint own(path, memory_bytes);
  if (!own.manifest() || !own.manifest()->has_adapters()) return own;
  const Adapter adapter = Adapter::of(own);
  return own.with_tensors_of(merged_store(
      adapter.base ? open_base(*adapter.base, own.path()).shared_store() : own.shared_store(),
      adapter));
}

Checkpoint open_weights(const std::string& path, const Config& config, int64_t memory_bytes) {
  Checkpoint weights = open_weights(path, memory_bytes);
  if (adapter_path(config).empty()) return weights;
  const Adapter adapter =
      Adapter::open(adapter_path(config), ModelOptions::from(config), &weights.store());
  adapter.warn_of_other_base(weights);
  return weights.with_tensors_of(merged_store(weights.shared_store(), adapter));
}

}  // namespace weft
