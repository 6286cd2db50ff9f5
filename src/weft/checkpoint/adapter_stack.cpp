// Opening an adapter together with the weights that it rests on.
#include <algorithm>

#include "weft/base/error.h"
#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/checkpoint/retention.h"
#include "weft/checkpoint/start.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub_cache.h"
#include "weft/tokenizer/bundle.h"
#include "weft/tokenizer/files.h"

namespace weft {
namespace {

// `depth` counts the adapters above it, since an adapter's base may itself be an adapter.
AdapterStack stack_at(const std::string& path, const OpenCheckpoints& opened, int depth);

bool may_exist(const std::string& path) {
  return path.starts_with("hf://") || (is_remote(path) ? path_exists(path) : is_at_hand(path));
}

// The base may be a Hugging Face folder without the adapter in it; or, as earlier releases read a
// model that calls itself tied, without its head.
std::optional<Checkpoint> part_that_is_base(const WeightsIdentity& base, const AdapterStack& stack,
                                            Processes& processes) {
  const Checkpoint& bare = stack.models[0];
  if (bare.kind() != Checkpoint::Kind::kHuggingFace || bare.path() != stack.models.back().path())
    return std::nullopt;
  if (!stack.adapters.empty() && is_base(base, bare, processes)) return bare;
  if (is_tied(bare.store())) return std::nullopt;
  const Checkpoint tied = bare.with_tensors_of(tied_store(bare.shared_store()));
  return is_base(base, tied, processes) ? std::optional(tied) : std::nullopt;
}

AdapterStack open_stack_below(const WeightsIdentity& base, const std::string& owner,
                              const OpenCheckpoints& opened, int depth,
                              const std::string& fallback = "",
                              Processes& processes = Processes::alone()) {
  constexpr int kMostBases = 16;
  if (depth == kMostBases)
    fail("{} rests on more than {} adapters, or on itself; merge them with `weft convert`", owner,
         kMostBases);
  std::string other;
  for (std::string path : {base.path, fallback}) {
    if (path.empty() || processes.minimum(may_exist(path) ? 1 : 0) == 0) continue;
    if (path != base.path) path = at_recorded_step(path, base.path);
    AdapterStack stack = stack_at(path, opened, depth + 1);
    if (!is_base(base, stack.models.back(), processes)) {
      if (const std::optional<Checkpoint> part = part_that_is_base(base, stack, processes))
        return AdapterStack(*part);
      other = path;
      continue;
    }
    // An adapter of an earlier release has left no pin.
    if (const std::string& found = stack.models.back().path();
        base.checksum.empty() && !path.starts_with("hf://") && !is_pinned(found))
      pin(found, owner);
    return stack;
  }
  fail(
      "{0} holds an adapter for {1}. Put them back, or name both: load_parameters_path=WEIGHTS "
      "lora.lora_restore_path={0}",
      owner,
      other.empty() ? fmt::format("the weights at '{}', which are not there", base.path)
                    : "other weights than are now at " + other);
}

AdapterStack stack_of(const Checkpoint& own, const OpenCheckpoints& opened, int depth = 0) {
  if (!own.manifest() || !own.manifest()->has_adapters()) return AdapterStack(own);
  const Adapter adapter = Adapter::of(own);
  // A run from random weights holds those too, so nothing else could be named as its base.
  if (!adapter.base)
    return AdapterStack(own.with_tensors_of(merged_store(own.shared_store(), adapter)));
  AdapterStack stack = open_stack_below(*adapter.base, own.path(), opened, depth);
  stack.models.push_back(
      own.with_tensors_of(merged_store(stack.models.back().shared_store(), adapter)));
  stack.adapters.push_back(adapter);
  return stack;
}

AdapterStack stack_below_peft(const std::string& path, const OpenCheckpoints& opened,
                              int depth = 0) {
  return holds_its_base(path) ? AdapterStack(opened.at(path))
                              : open_stack_below(peft_base_of(path), path, opened, depth);
}

AdapterStack stack_at(const std::string& path, const OpenCheckpoints& opened, int depth) {
  if (!is_peft_adapter(path)) return stack_of(opened.at(path), opened, depth);
  AdapterStack stack = stack_below_peft(path, opened, depth);
  const Checkpoint base = stack.models.back();
  std::map<std::string, std::string> keys = base.config();
  if (std::ranges::any_of(base.store().tensors, &NamedShape::is_of_vision))
    keys["use_multimodal"] = "true";
  stack.push(read_peft_adapter(path, model_of(keys, base.path()), &base.store()), path);
  return stack;
}

}  // namespace

Checkpoint with_tokenizer_of_adapter(const Checkpoint& weights, const std::string& path,
                                     const OpenCheckpoints& opened) {
  constexpr const char* kTemplateKey = "chat_template";
  if (!is_peft_adapter(path)) {
    const Checkpoint& run = opened.at(path);
    std::map<std::string, std::string> keys;
    if (run.config().contains(kTemplateKey)) keys[kTemplateKey] = run.config().at(kTemplateKey);
    return weights.with_settings(keys, run.tokenizer_path());
  }
  if (holds_tokenizer(path)) return weights.with_settings({{kTemplateKey, R"("")"}}, path);
  const std::optional<std::string> file = fetch_from(path, kChatTemplateFile);
  if (!file) return weights;
  return weights.with_settings(
      {{kTemplateKey, dump_json(read_text_file(*file, kMaxTokenizerBytes))}});
}

void AdapterStack::push(const Adapter& adapter, const std::string& path,
                        const OpenCheckpoints& opened) {
  const Checkpoint& below = models.back();
  const Checkpoint merged = below.with_tensors_of(merged_store(below.shared_store(), adapter), path)
                                .with_settings(adapter.tables.keys_over(is_tied(below.store())));
  models.push_back(with_tokenizer_of_adapter(merged, adapter.path, opened));
  adapters.push_back(adapter);
}

void AdapterStack::restore(const std::string& path, const ModelOptions& model,
                           const OpenCheckpoints& opened) {
  if (path.empty()) return;
  const Adapter adapter = Adapter::open(path, model, &models.back().store(), opened);
  adapter.require_base(models.back(), Processes::alone(), opened);
  push(adapter, "", opened);
}

Checkpoint open_base(const WeightsIdentity& base, const std::string& owner,
                     const std::string& fallback, Processes& processes,
                     const OpenCheckpoints& opened) {
  return open_stack_below(base, owner, opened, 0, fallback, processes).models.back();
}

AdapterStack open_stack(const std::string& path, const std::string& adapter,
                        const OpenCheckpoints& opened) {
  const bool is_named_twice =
      !adapter.empty() && absolute_path(adapter) == absolute_path(path) && is_peft_adapter(path);
  return is_named_twice ? stack_below_peft(path, opened) : stack_at(path, opened, 0);
}

Checkpoint open_weights(const std::string& path, const OpenCheckpoints& opened) {
  return stack_at(path, opened, 0).models.back();
}

Checkpoint open_weights(const std::string& path, const std::string& adapter,
                        const ModelOptions& model, const OpenCheckpoints& opened) {
  AdapterStack stack = open_stack(path, adapter, opened);
  stack.restore(adapter, model, opened);
  return stack.models.back();
}

Checkpoint open_reference(const std::string& path, const OpenCheckpoints& opened) {
  const std::optional<Checkpoint> run =
      is_peft_adapter(path) ? std::nullopt : std::optional(opened.at(path));
  if (!run || std::ranges::none_of(run->store().tensors, [](const NamedShape& tensor) {
        return tensor.name.starts_with(kReferenceGroup + std::string("."));
      }))
    fail(
        "preferences are scored against a run's reference, and {} holds none; name the run of DPO "
        "or KTO itself, or set dpo.algo=orpo or use_dpo=false",
        path);
  return stack_of(run->with_tensors_of(reference_store(run->shared_store())), opened).models.back();
}

}  // namespace weft
