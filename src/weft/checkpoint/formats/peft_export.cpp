// Writing an adapter for PEFT.
#include "weft/base/error.h"
#include "weft/checkpoint/formats/huggingface_export.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/formats/peft_layout.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/safetensors.h"
#include "weft/io/upload.h"
#include "weft/models/adapter_targets.h"

namespace weft {
namespace {

class PeftWriter {
 public:
  PeftWriter(Adapter adapter, const ModelOptions& model, const Checkpoint* base)
      : adapter_(std::move(adapter)),
        base_(base == nullptr ? nullptr : &base->store()),
        layouts_(model, base_),
        trained_(weights_in_modules(model, key("lora.modules_to_save"))),
        settings_{{"peft_type", "LORA"},
                  {"task_type", "CAUSAL_LM"},
                  {"r", key("lora.lora_rank")},
                  {"lora_alpha", key("lora.lora_alpha").get<double>()},
                  {"lora_dropout",
                   key("lora.lora_dropout").is_null() ? Json(0.0) : key("lora.lora_dropout")},
                  {"bias", "none"},
                  {"fan_in_fan_out", huggingface_family(model.block).has_inputs_first},
                  {"inference_mode", true}} {
    if (base != nullptr) adapter_.forget_copies_of(*base, trained_);
    // Fields that early releases of PEFT do not know are written only where they are needed.
    if (key("lora.use_dora") == true) settings_["use_dora"] = true;
    for (const auto& [weight, size] : adapter_.sizes) {
      if (!is_idle(weight)) add_factors(weight, size);
    }
    add_whole_weights();
    if (adapter_.tables.is_tied) add_tied_head();
  }

  const Json& settings() const { return settings_; }

  int64_t write(const std::string& path) const {
    std::vector<StoredTensor> stored;
    int64_t count = 0;
    for (const Source& source : sources_) {
      std::vector<int64_t> shape = source.tensor.their_shape;
      if (source.is_transposed) std::ranges::reverse(shape);
      stored.push_back({std::string(kPeftPrefix) + source.name, DType::kFloat32, shape});
      count += stored.back().elements();
    }
    retry_lost_upload([&] {
      const File file = start_safetensors(path, stored, {{"format", "pt"}});
      for (const Source& source : sources_) {
        if (source.ending.empty()) {
          write_whole(source, file);
        } else {
          write_factor(source, file);
        }
      }
      file.sync();
    });
    return count;
  }

 private:
  struct Source {
    std::string name;  // Theirs.
    PeftTensor tensor;
    TensorStore* store;
    std::string_view ending;  // Of a factor's name; empty for a whole weight.
    bool is_transposed = false;
  };

  Json key(const char* name) const { return parse_json(adapter_.keys.at(name)); }

  // Earlier releases saved zeros for the layers of a stack that the pattern left out.
  bool is_idle(const std::string& weight) const {
    const std::string owners = key("lora.lora_module_path");
    if (owners.empty() || is_table_name(weight) ||
        NamePattern(owners, adapter_.path).matches_owner(weight))
      return false;
    const std::vector<float> up = adapter_.read_factor(weight, kAdapterUp);
    return std::ranges::count(up, 0.0F) == std::ssize(up);
  }

  void list_target(const std::string& module, const AdapterSize& size) {
    settings_["target_modules"].push_back(module);
    if (size.rank != settings_["r"]) settings_["rank_pattern"][module] = size.rank;
    if (size.alpha != settings_["lora_alpha"]) settings_["alpha_pattern"][module] = size.alpha;
  }

  void add_factors(const std::string& weight, const AdapterSize& size) {
    for (const std::string_view ending : {kAdapterDown, kAdapterUp, kAdapterMagnitude}) {
      const NamedShape* factor = adapter_.factor(weight, ending);
      if (factor == nullptr) continue;
      const std::optional<PeftTensor> tensor = layouts_.factor(weight, ending, size.rank);
      if (!tensor || tensor->ours.shape != adapter_.unpadded(*factor).shape)
        fail("Transformers has no layer for {}; merge the adapter with --to hf", factor->name);
      sources_.push_back({module_of(layouts_.name_in_memory(weight)) +
                              std::string(peft_ending(ending, weight == kEmbeddingName)),
                          *tensor, adapter_.store.get(), ending});
    }
    list_target(module_of(layouts_.name_in_memory(weight)), size);
  }

  void add_whole(const std::string& weight, TensorStore* store) {
    const std::optional<PeftTensor> tensor = layouts_.whole(weight);
    if (!tensor || store == nullptr)
      fail("PEFT has no place for the whole of {}; merge the adapter with --to hf", weight);
    std::string name = layouts_.name_in_memory(weight);
    if (adapter_.sizes.contains(module_of(weight) + ".kernel") || adapter_.sizes.contains(weight))
      name.insert(name.rfind('.'), ".base_layer");
    sources_.push_back({name, *tensor, store});
  }

  // PEFT wants all that is within a module that it saves, trained or not.
  void add_whole_weights() {
    std::set<std::string> modules;
    for (const std::string& weight : trained_) {
      if (!layouts_.weights().contains(weight))
        fail("Transformers has no place for {}; merge the adapter with --to hf", weight);
      modules.insert(module_of(layouts_.name_in_memory(weight)));
    }
    const auto is_within = [&](std::string name) {
      while (name.find('.') != std::string::npos) {
        if (modules.contains(name = module_of(name))) return true;
      }
      return false;
    };
    for (const std::string& module : modules) {
      if (!is_within(module)) settings_["modules_to_save"].push_back(module);
    }
    for (const auto& [weight, layouts] : layouts_.weights()) {
      if (adapter_.replaces(weight)) {
        add_whole(weight, adapter_.store.get());
      } else if (is_within(layouts_.name_in_memory(weight))) {
        // A run from random weights holds them all.
        add_whole(weight, adapter_.base ? base_ : adapter_.store.get());
      }
    }
  }

  // PEFT holds a tied head's tensors beside the embedding's.
  void add_tied_head() {
    const bool is_whole = trained_.contains(kEmbeddingName);
    if (!is_whole && !adapter_.sizes.contains(kEmbeddingName)) return;
    if (!is_whole && key("lora.use_dora") == true)
      fail("PEFT cannot tie DoRA's embedding to the head; merge the adapter with --to hf");
    const std::string head = module_of(layouts_.name_in_memory(kHeadName));
    settings_["ensure_weight_tying"] = true;
    if (is_whole) {
      settings_["modules_to_save"].push_back(head);
    } else {
      list_target(head, adapter_.sizes.at(kEmbeddingName));
    }
    for (Source twin : std::vector(sources_)) {
      if (!twin.tensor.ours.name.starts_with(kEmbeddingName) || twin.ending.empty() != is_whole)
        continue;
      twin.is_transposed = !is_whole;
      const std::string_view other = twin.ending == kAdapterUp ? kAdapterDown : kAdapterUp;
      twin.name = head + std::string(is_whole ? ".weight" : peft_ending(other, false));
      sources_.push_back(twin);
    }
  }

  void write_factor(const Source& source, const File& file) const {
    const TensorLayouts& layouts = source.tensor.layouts;
    const std::vector<float> ours =
        adapter_.read_factor(adapted_name(source.tensor.ours.name), source.ending);
    std::vector<float> theirs(ours.size());
    layouts.to_theirs(layouts.theirs().whole(), ours, theirs);
    if (source.is_transposed) {
      const std::vector<float> upright = theirs;
      const int64_t rows = source.tensor.their_shape[0];
      const int64_t columns = source.tensor.their_shape[1];
      for (int64_t i = 0; i < rows * columns; ++i)
        theirs[i % columns * rows + i / columns] = upright[i];
    }
    file.write(std::as_bytes(std::span(theirs)));
  }

  static void write_whole(const Source& source, const File& file) {
    constexpr int64_t kBlockBytes = 64 << 20;
    write_in_their_layout(
        file, {&source.tensor.layouts}, 0, DType::kFloat32, kBlockBytes,
        [&](const std::string& name, const Box& box) { return source.store->read_box(name, box); });
  }

  Adapter adapter_;
  TensorStore* base_;
  PeftLayouts layouts_;
  std::set<std::string> trained_;
  Json settings_;
  std::vector<Source> sources_;
};

}  // namespace

int64_t write_peft_adapter(const std::string& folder, Adapter adapter, const ModelOptions& model,
                           const Checkpoint* base) {
  constexpr std::string_view kHubScheme = "hf://";
  const PeftWriter writer(std::move(adapter), model, base);
  const int64_t count = writer.write(join_path(folder, kPeftWeightsFile));
  Json settings = writer.settings();
  if (base != nullptr) {
    const WeightsIdentity identity = describe_base(*base, model.vision.has_value());
    write_file(join_path(folder, kPeftBaseFile), dump_json(identity.to_json(), 2) + '\n');
    const bool is_on_hub = base->path().starts_with(kHubScheme);
    const Strings parts =
        is_on_hub ? split(base->path().substr(kHubScheme.size()), '@') : Strings{identity.path};
    settings["base_model_name_or_path"] = parts[0];
    if (parts.size() > 1) settings["revision"] = parts[1];
  }
  write_file(join_path(folder, kPeftConfigFile), dump_json(settings, 2) + '\n');
  return count;
}

}  // namespace weft
