#include "weft/checkpoint/adapter.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/checkpoint/start.h"
#include "weft/io/json.h"
#include "weft/io/locations.h"
#include "weft/io/safetensors.h"
#include "weft/models/adapter_targets.h"

namespace weft {
namespace {

bool is_quantized_from(const Checkpoint& weights, const WeightsIdentity& base) {
  return weights.manifest() && weights.is_quantized() && !base.checksum.empty() &&
         weights.manifest()->starts.contains(kWeightsKey) &&
         weights.manifest()->starts.at(kWeightsKey).checksum == base.checksum;
}

// An entry of a manifest's configuration that is part of an adapter's format.
struct AdapterField {
  const char* key;
  Json absent;  // What a manifest without it meant. Any value must be of the same type.
  const char* wanted;
  double least = 0;
  double most = INFINITY;

  Json checked(const Json& value) const {
    const bool is_real = absent.is_number_float() || absent.is_null();
    const bool is_valid =
        value.is_number() ? (is_real || (absent.is_number() && value.is_number_integer())) &&
                                value >= least && value <= most
                          : value.type() == absent.type() &&
                                (!value.is_array() || std::all_of(value.begin(), value.end(),
                                                                  std::mem_fn(&Json::is_string)));
    if (!is_valid) fail("{} must be {}, not {}", key, wanted, excerpt(dump_json(value)));
    return is_real && value.is_number() ? Json(value.get<double>()) : value;
  }
};

Json saved_adapter_fields(const Checkpoint& checkpoint) {
  constexpr const char* kFlag = "true or false";
  const std::vector<AdapterField> fields = {
      {"lora.lora_rank", 0, "a whole number from 0 to 65536", 0, 65536},
      {"lora.lora_alpha", 0.0, "a number of at least 0"},
      {"lora.rank_pattern", Json::object(), "a mapping"},
      {"lora.alpha_pattern", Json::object(), "a mapping"},
      {"lora.use_dora", false, kFlag},
      {"lora.lora_dropout", nullptr, "a number from 0 to 0.999, or null", 0, 0.999},
      {"lora.lora_module_path", "", "text"},
      {"lora.exclude_modules", Json::array(), "a list of names"},
      {"lora.modules_to_save", Json::array(), "a list of names"},
      {"lora.ensure_weight_tying", false, kFlag},
      {"vocab_size", 32000, "a whole number from 1 to 1073741824", 1, 1 << 30},
      {"logits_via_embedding", false, kFlag},
      {"normalize_embedding_logits", true, kFlag},
      {"soft_cap_untied_logits", false, kFlag}};
  Json values;
  for (const AdapterField& field : fields) {
    // Every release has saved these two.
    const bool is_saved = checkpoint.config().contains(field.key) ||
                          contains({"lora.lora_rank", "lora.lora_alpha"}, field.key);
    values[field.key] =
        !is_saved ? field.absent : checkpoint.saved_value(field.key, [&](const Json& value) {
          return field.checked(value);
        });
  }
  return values;
}

size_t rank_axis(const NamedShape& factor) {
  return factor.name.ends_with(kAdapterDown) ? factor.shape.size() - 1 : 0;
}

bool has_same_table(TensorStore& a, TensorStore& b, const NamedShape& table) {
  constexpr int64_t kSliceBytes = 64 << 20;
  const NamedShape* other = find_tensor(b.tensors, table.name);
  bool is_same = other != nullptr && other->shape == table.shape && table.shape.size() == 2;
  if (!is_same) return false;
  for_each_slice(table.whole(), table.name == kHeadName ? 1 : 0, kSliceBytes, [&](const Box& box) {
    is_same = is_same && a.read_box(table.name, box) == b.read_box(table.name, box);
  });
  return is_same;
}

}  // namespace

Tables Tables::of(const ModelOptions& model) {
  return {model.vocab, model.tied, model.scales_tied_logits, model.logits_soft_cap > 0};
}

std::map<std::string, std::string> Tables::keys_over(bool base_is_tied) const {
  std::map<std::string, std::string> keys;
  if (vocab > 0) keys["vocab_size"] = std::to_string(vocab);
  if (is_tied || !base_is_tied) return keys;
  keys["logits_via_embedding"] = "false";
  if (caps_logits) keys["soft_cap_untied_logits"] = "true";
  return keys;
}

bool is_tied(const TensorStore& weights) {
  return find_tensor(weights.tensors, kHeadName) == nullptr;
}

Adapter Adapter::of(const Checkpoint& checkpoint) {
  const std::optional<Manifest>& manifest = checkpoint.manifest();
  if (!manifest || !manifest->has_adapters())
    fail("{} holds no adapter; give a run with lora.enable_lora=true, or a folder with PEFT's {}",
         checkpoint.path(), kPeftConfigFile);
  Adapter adapter = {
      .path = checkpoint.path(), .base = manifest->base, .store = checkpoint.shared_store()};
  const Json saved = saved_adapter_fields(checkpoint);
  for (const auto& item : saved.items()) {
    if (item.key().starts_with("lora.")) adapter.keys[item.key()] = dump_json(item.value());
  }
  adapter.tables = {saved.at("vocab_size"), saved.at("logits_via_embedding"),
                    saved.at("normalize_embedding_logits"), saved.at("soft_cap_untied_logits")};
  const AdapterSizes sizes([&](const std::string& key) { return saved.at(key); });
  for (const NamedShape& tensor : adapter.store->tensors) {
    if (tensor.is_optimizer_state()) continue;
    if (is_adapter_name(tensor.name)) {
      adapter.factors.push_back(tensor);
      adapter.sizes[adapted_name(tensor.name)] = sizes.of(adapted_name(tensor.name));
    } else if (adapter.base) {
      adapter.replacements.push_back(tensor);
    }
  }
  return adapter;
}

Adapter Adapter::open(const std::string& path, const ModelOptions& model, const TensorStore* base,
                      const OpenCheckpoints& opened) {
  Adapter adapter =
      is_peft_adapter(path) ? read_peft_adapter(path, model, base) : of(opened.at(path));
  if (model.vision) return adapter;
  for (std::vector<NamedShape>* tensors : {&adapter.factors, &adapter.replacements})
    std::erase_if(*tensors, [](const NamedShape& tensor) { return tensor.is_of_vision(); });
  std::erase_if(adapter.sizes,
                [](const auto& entry) { return entry.first.starts_with(kVisionPrefix); });
  return adapter;
}

Box Adapter::unpadded(const NamedShape& factor) const {
  Box box = factor.whole();
  if (box.shape.empty() || factor.name.ends_with(kAdapterMagnitude)) return box;
  int64_t& rank = box.shape[rank_axis(factor)];
  rank = std::min(rank, sizes.at(adapted_name(factor.name)).rank);
  return box;
}

std::vector<float> Adapter::read_factor(const std::string& weight, std::string_view ending) const {
  const NamedShape* found = factor(weight, ending);
  if (found == nullptr)
    fail("the adapter {} lacks {}{}; use another checkpoint", path, excerpt(weight), ending);
  return store->read_box(found->name, unpadded(*found));
}

void Adapter::forget_copies_of(const Checkpoint& original, const std::set<std::string>& trained) {
  const Tables unresized = {.is_tied = tables.is_tied, .scales_logits = tables.scales_logits};
  const auto weights = replaced_store(original.shared_store(), {.tables = unresized});
  std::erase_if(replacements, [&](const NamedShape& tensor) {
    return is_table_name(tensor.name) && !trained.contains(tensor.name) &&
           has_same_table(*store, *weights, tensor);
  });
}

void Adapter::load(const std::vector<TensorSlot>& slots, const Buffers& buffers) const {
  Problems problems;
  for (const NamedShape& factor : factors) {
    const auto slot = std::ranges::find(slots, factor.name, &TensorSlot::name);
    if (slot == slots.end()) {
      problems.add("{} has no place; does lora.lora_module_path leave it out?", factor.name);
      continue;
    }
    const Box box = unpadded(factor);
    if (box != unpadded({slot->name, slot->whole.shape})) {
      problems.add("{} is {}, but the model needs {}", factor.name, format_shape(factor.shape),
                   format_shape(slot->whole.shape));
      continue;
    }
    const std::vector<float> values = store->read_box(factor.name, box);
    for (const Piece& piece : slot->pieces)
      write_overlap(*buffers.at(slot->buffer), piece, box, std::as_bytes(std::span(values)));
  }
  problems.raise_if_any(fmt::format("the adapter {} does not fit the model", path));
}

void Adapter::require_base(const Checkpoint& weights, Processes& processes,
                           const OpenCheckpoints& opened) const {
  if (!base) return;
  WeightsIdentity wanted = *base;
  // PEFT records a name alone, which can be followed if it is a path on this machine.
  if (wanted.fingerprint.empty() &&
      processes.minimum(
          is_at_hand(wanted.path) && !lies_within(weights.path(), wanted.path) ? 1 : 0) == 1)
    wanted = describe_base(open_weights(wanted.path, opened), false, processes);
  if (is_quantized_from(weights, wanted) || is_base(wanted, weights, processes)) return;
  fail(
      "the adapter {} was trained on other weights than those of {}; set load_parameters_path to "
      "its own base, which was {}. To round or quantize the result, merge it first with `weft "
      "convert`",
      path, weights.path(), base->path);
}

}  // namespace weft
