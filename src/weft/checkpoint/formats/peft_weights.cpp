// Reading the tensors of PEFT's adapter.
#include "weft/base/error.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/formats/peft_config.h"
#include "weft/checkpoint/formats/peft_layout.h"
#include "weft/io/safetensors.h"
#include "weft/models/hf/vision_towers.h"

namespace weft {
namespace {

class PeftStore final : public TensorStore {
 public:
  explicit PeftStore(const std::string& path) : file_(path) {}

  const SafetensorsReader& file() const { return file_; }

  void add(const std::string& stored, const PeftTensor& tensor) {
    places_.try_emplace(tensors.emplace_back(tensor.ours).name, stored, tensor.layouts);
  }

  void read(const std::string& name, const Box& wanted, std::span<float> values) override {
    const std::string& stored = places_.at(name).first;
    const TensorLayouts& layouts = places_.at(name).second;
    Box box = wanted;
    if (name.ends_with(kAdapterMagnitude)) {
      box.origin.insert(box.origin.begin(), 0);
      box.shape.insert(box.shape.begin(), 1);
    }
    const auto read_theirs = [&](const Box& their_box) {
      std::vector<float> theirs(their_box.elements());
      copy_stored(file_, *file_.find(stored), layouts.theirs().whole(), their_box, theirs);
      return theirs;
    };
    layouts.read(box, read_theirs, values);
  }

 private:
  SafetensorsReader file_;
  std::map<std::string, std::pair<std::string, TensorLayouts>> places_;
};

// What the file has for one weight, by the tensors' stored names.
struct PeftEntry {
  std::string module;
  std::map<std::string_view, std::string> factors;  // By the ending of Weft's names.
  std::string saved;                                // The copy that modules_to_save trains.
  std::string original;                             // The base's own, as it was in training.
};

// A regular expression for the layers that have these weights, and for no others.
std::string pattern_for(const Strings& weights, const PeftLayouts& layouts) {
  std::map<std::string, size_t> depths;
  for (const auto& item : layouts.weights()) ++depths[place_in_stack(item.first).first];
  std::map<std::string, Strings> layers;
  for (const std::string& weight : weights) {
    const auto [name, layer] = place_in_stack(weight);
    layers[name].push_back(std::to_string(layer));
  }
  std::set<std::string> paths;
  for (const auto& [name, own] : layers) {
    paths.insert(replace_all(replace_all(module_of(name), ".", "/"), "_*",
                             own.size() == depths.at(name) ? "" : "_(" + join(own, "|") + ')'));
  }
  return "^(" + join({paths.begin(), paths.end()}, "|") + ")$";
}

class PeftReader {
 public:
  PeftReader(const std::string& file, const PeftConfig& config, ModelOptions model,
             const TensorStore* base)
      : config_(config), store_(std::make_shared<PeftStore>(file)), layouts_(model, base) {
    for (const std::string& stored : store_->file().names()) {
      const std::string name =
          stored.substr(stored.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
      if (model.vision || !name_in_tower(name)) sort(stored, name);
    }
    adapter_.tables = Tables::of(model);
    adapter_.tables.vocab = stored_vocab();
    if (adapter_.tables.vocab > 0 && adapter_.tables.vocab != model.vocab) {
      model.vocab = adapter_.tables.vocab;
      layouts_ = PeftLayouts(model, base);
    }
    settle_tables();
  }

  Adapter read() {
    for (const auto& [weight, entry] : entries_) {
      if (!entry.factors.empty()) add_factors(weight, entry);
      if (!entry.saved.empty() || !entry.original.empty()) add_replacement(weight, entry);
    }
    if (problems_.empty() && adapter_.factors.empty())
      problems_.add("it has nothing for this model");
    problems_.raise_if_any(
        fmt::format("the adapter {} does not fit the model", store_->file().path()));
    adapter_.store = store_;
    set_keys();
    return adapter_;
  }

 private:
  void sort(const std::string& stored, std::string name) {
    for (const std::string_view ending : {kAdapterDown, kAdapterUp, kAdapterMagnitude}) {
      for (const std::string& theirs :
           {std::string(peft_ending(ending, false)), std::string(peft_ending(ending, true)),
            std::string(peft_ending(ending, false)) + ".weight"}) {
        if (!name.ends_with(theirs)) continue;
        name.resize(name.size() - theirs.size());
        if (PeftEntry* entry = entry_of(name + ".weight", stored)) entry->factors[ending] = stored;
        return;
      }
    }
    // Beside a resized table, this repeats the tensor that has the plain name.
    if (name.find(".modules_to_save.") != std::string::npos &&
        store_->file().find(replace_all(stored, ".modules_to_save.", ".")) != nullptr)
      return;
    const std::string plain =
        replace_all(replace_all(name, ".base_layer.", "."), ".original_module.", ".");
    if (PeftEntry* entry = entry_of(plain, stored))
      (plain == name && config_.saves(entry->module) ? entry->saved : entry->original) = stored;
  }

  PeftEntry* entry_of(const std::string& name, const std::string& stored) {
    const std::string weight = layouts_.weight_named(name);
    if (weight.empty()) {
      problems_.add("{} has no place in the model", excerpt(stored));
      return nullptr;
    }
    return &entries_.try_emplace(weight, PeftEntry{module_of(name)}).first->second;
  }

  // 0 if it holds nothing of the embedding or the head.
  int64_t stored_vocab() {
    const auto size = [&](const std::string& stored, size_t axis) {
      const StoredTensor* tensor = store_->file().find(stored);
      return tensor != nullptr && tensor->shape.size() == 2 && tensor->elements() > 0
                 ? tensor->shape[axis]
                 : 0;
    };
    int64_t tokens = 0;
    for (const std::string table : {kEmbeddingName, kHeadName}) {
      PeftEntry entry = entries_[table];
      tokens = std::max({tokens, size(entry.saved, 0), size(entry.original, 0),
                         table == kHeadName ? size(entry.factors[kAdapterUp], 0)
                                            : size(entry.factors[kAdapterDown], 1)});
    }
    return tokens;
  }

  // PEFT leaves out the factors of a module that its configuration does not target. A tied base's
  // tables part when either is trained, unless ensure_weight_tying gave the head the embedding's.
  void settle_tables() {
    PeftEntry& embedding = entries_[kEmbeddingName];
    PeftEntry& head = entries_[kHeadName];
    const bool may_share = layouts_.is_base_tied() && config_.is_on("ensure_weight_tying");
    const bool shares_whole =
        may_share && !embedding.saved.empty() && !(head.saved + head.original).empty();
    const bool shares_factors =
        may_share && !embedding.factors.empty() && !head.factors.empty() && !shares_whole;
    for (auto& [weight, entry] : entries_) {
      if (!entry.factors.empty() && !config_.targets(entry.module) &&
          !(shares_factors && weight == kHeadName))
        entry.factors.clear();
    }
    is_shared_ = shares_whole || shares_factors;
    adapter_.tables.is_tied = layouts_.is_base_tied();
    if (!layouts_.is_base_tied()) return;
    // Both names stand for one tensor of the base.
    if (!head.original.empty()) embedding.original = head.original;
    head.original = embedding.original;
    const auto is_trained = [](const PeftEntry& entry) {
      return !entry.factors.empty() || !entry.saved.empty();
    };
    const bool is_alike =
        shares_whole ? head.factors.empty()
                     : shares_factors && !config_.is_on("use_dora") &&
                           config_.size_of(head.module) == config_.size_of(embedding.module);
    adapter_.tables.is_tied = is_alike || !(is_trained(embedding) || is_trained(head));
    if (adapter_.tables.is_tied) head = {};
  }

  void add(const std::string& stored, const std::optional<PeftTensor>& wanted,
           std::vector<NamedShape>& tensors) {
    const StoredTensor& tensor = *store_->file().find(stored);
    if (!wanted) {
      problems_.add("{} has no place in the model", excerpt(stored));
    } else if (tensor.shape != wanted->their_shape || !is_float(tensor.dtype)) {
      problems_.add("{} is {} {}, and not the floats {}", excerpt(stored), name_of(tensor.dtype),
                    format_shape(tensor.shape), format_shape(wanted->their_shape));
    } else {
      store_->add(stored, *wanted);
      tensors.push_back(wanted->ours);
    }
  }

  void add_factors(const std::string& weight, const PeftEntry& entry) {
    const AdapterSize size = adapter_.sizes[weight] = config_.size_of(entry.module);
    for (const auto& [ending, stored] : entry.factors)
      add(stored, layouts_.factor(weight, ending, size.rank), adapter_.factors);
    if (!entry.factors.contains(kAdapterDown) || !entry.factors.contains(kAdapterUp))
      problems_.add("{} has only one of its two factors", weight);
    if (entry.factors.contains(kAdapterMagnitude) != config_.is_on("use_dora"))
      problems_.add("{} has {} lora_magnitude_vector, but use_dora is {}", excerpt(entry.module),
                    config_.is_on("use_dora") ? "no" : "a", config_.is_on("use_dora"));
  }

  void add_replacement(const std::string& weight, const PeftEntry& entry) {
    const std::string& stored = entry.saved.empty() ? entry.original : entry.saved;
    if (!entry.saved.empty()) {
      saved_modules_.insert(replace_all(module_of(weight), ".", "/"));
    } else if (!is_table_name(weight) && store_->file().find(stored)->shape.size() > 1) {
      problems_.add("{} is a whole matrix, and modules_to_save does not list it", excerpt(stored));
    }
    add(stored, layouts_.whole(weight), adapter_.replacements);
  }

  // Layers that have another value than `usual`, with one pattern for each value.
  template <typename Value>
  Json exceptions_to(const AdapterSize& usual, Value AdapterSize::*field) const {
    std::map<Value, Strings> by_value;
    for (const auto& [weight, size] : adapter_.sizes) {
      if (size.*field != usual.*field) by_value[size.*field].push_back(weight);
    }
    Json patterns = Json::object();
    for (const auto& [value, weights] : by_value) patterns[pattern_for(weights, layouts_)] = value;
    return patterns;
  }

  void set_keys() {
    Strings adapted;
    for (const auto& item : adapter_.sizes) adapted.push_back(item.first);
    const AdapterSize usual = config_.usual_size();
    const Json keys = {{"lora.lora_rank", usual.rank},
                       {"lora.lora_alpha", usual.alpha},
                       {"lora.rank_pattern", exceptions_to(usual, &AdapterSize::rank)},
                       {"lora.alpha_pattern", exceptions_to(usual, &AdapterSize::alpha)},
                       {"lora.use_dora", config_.is_on("use_dora")},
                       {"lora.lora_dropout", config_.dropout()},
                       {"lora.lora_module_path", pattern_for(adapted, layouts_)},
                       {"lora.exclude_modules", Json::array()},
                       {"lora.modules_to_save", saved_modules_},
                       {"lora.ensure_weight_tying", is_shared_}};
    for (const auto& item : keys.items()) adapter_.keys[item.key()] = dump_json(item.value());
  }

  const PeftConfig& config_;
  std::shared_ptr<PeftStore> store_;
  PeftLayouts layouts_;
  std::map<std::string, PeftEntry> entries_;
  std::set<std::string> saved_modules_;
  bool is_shared_ = false;
  Adapter adapter_;
  Problems problems_;
};

}  // namespace

Adapter read_peft_weights(const std::string& file, const PeftConfig& config,
                          const ModelOptions& model, const TensorStore* base) {
  return PeftReader(file, config, model, base).read();
}

}  // namespace weft
