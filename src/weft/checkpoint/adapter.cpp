#include "weft/checkpoint/adapter.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/merged.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/formats/reference.h"
#include "weft/checkpoint/retention.h"
#include "weft/checkpoint/start.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/json.h"
#include "weft/io/locations.h"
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

bool may_exist(const std::string& path) {
  return path.starts_with("hf://") || (is_remote(path) ? path_exists(path) : is_at_hand(path));
}

// With its adapters added into their base, if it has any.
Checkpoint merge_adapters(const Checkpoint& own) {
  if (!own.manifest() || !own.manifest()->has_adapters()) return own;
  const Adapter adapter = Adapter::of(own);
  return own.with_tensors_of(merged_store(
      adapter.base ? open_base(*adapter.base, own.path()).shared_store() : own.shared_store(),
      adapter));
}

bool is_quantized_from(const Checkpoint& weights, const WeightsIdentity& base) {
  return weights.manifest() && weights.is_quantized() && !base.checksum.empty() &&
         weights.manifest()->starts.contains(kWeightsKey) &&
         weights.manifest()->starts.at(kWeightsKey).checksum == base.checksum;
}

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

void Adapter::require_base(const Checkpoint& weights, Processes& processes) const {
  if (!base) return;
  WeightsIdentity wanted = *base;
  // PEFT records a name alone, which can be followed if it is a path on this machine.
  if (wanted.fingerprint.empty() &&
      processes.minimum(
          is_at_hand(wanted.path) && !lies_within(weights.path(), wanted.path) ? 1 : 0) == 1)
    wanted = describe_base(open_weights(wanted.path), false, processes);
  if (is_quantized_from(weights, wanted) || is_base(wanted, weights, processes)) return;
  fail(
      "the adapter {} was trained on other weights than those of {}; set load_parameters_path to "
      "its own base, which was {}. To round or quantize the result, merge it first with `weft "
      "convert`",
      path, weights.path(), base->path);
}

Checkpoint open_base(const WeightsIdentity& base, const std::string& owner,
                     const std::string& fallback, Processes& processes) {
  const NestingGuard guard(owner);
  std::string other;
  for (std::string path : {base.path, fallback}) {
    if (path.empty() || processes.minimum(may_exist(path) ? 1 : 0) == 0) continue;
    if (path != base.path) path = at_recorded_step(path, base.path);
    Checkpoint weights = open_weights(path);
    if (!is_base(base, weights, processes)) {
      other = path;
      continue;
    }
    // An adapter of an earlier release has left no pin.
    if (base.checksum.empty() && !path.starts_with("hf://") && !is_pinned(weights.path()))
      pin(weights.path(), owner);
    return weights;
  }
  fail(
      "{0} holds an adapter for {1}. Put them back, or name both: load_parameters_path=WEIGHTS "
      "lora.lora_restore_path={0}",
      owner,
      other.empty() ? fmt::format("the weights at '{}', which are not there", base.path)
                    : "other weights than are now at " + other);
}

Checkpoint open_weights(const std::string& path, int64_t memory_bytes) {
  if (is_peft_adapter(path)) {
    const Checkpoint base = open_base(peft_base_of(path), path);
    std::map<std::string, std::string> keys = base.config();
    if (std::ranges::any_of(base.store().tensors, &NamedShape::is_of_vision))
      keys["use_multimodal"] = "true";
    const Adapter adapter = read_peft_adapter(path, model_of(keys, base.path()), &base.store());
    return base.with_tensors_of(merged_store(base.shared_store(), adapter), path);
  }
  return merge_adapters(Checkpoint(path, memory_bytes));
}

Checkpoint open_weights(const std::string& path, const Config& config, int64_t memory_bytes) {
  Checkpoint weights = open_weights(path, memory_bytes);
  if (adapter_path(config).empty()) return weights;
  const Adapter adapter =
      Adapter::open(adapter_path(config), ModelOptions::from(config), &weights.store());
  adapter.require_base(weights);
  return weights.with_tensors_of(merged_store(weights.shared_store(), adapter));
}

Checkpoint open_reference(const std::string& path) {
  const std::optional<Checkpoint> run =
      is_peft_adapter(path) ? std::nullopt : std::optional(Checkpoint(path));
  if (!run || std::ranges::none_of(run->store().tensors, [](const NamedShape& tensor) {
        return tensor.name.starts_with(kReferenceGroup + std::string("."));
      }))
    fail(
        "preferences are scored against a run's reference, and {} holds none; name the run of DPO "
        "itself, or set use_dpo=false",
        path);
  return merge_adapters(run->with_tensors_of(reference_store(run->shared_store())));
}

}  // namespace weft
