#pragma once

#include "weft/checkpoint/fingerprint.h"
#include "weft/checkpoint/opened.h"
#include "weft/models/options.h"
#include "weft/nn/adapters.h"

// LoRA's adapters in files, and the weights that they make together with their bases.

namespace weft {

// A model's embedding and head. An adapter may resize its base's, or untie them.
struct Tables {
  static Tables of(const ModelOptions& model);

  int64_t vocab = 0;  // 0: the base's.
  bool is_tied = false;
  // Of the model while it was tied. An untied head must give the same logits.
  bool scales_logits = false;
  bool caps_logits = false;

  // The model keys, as JSON, that make these tables of a base's.
  std::map<std::string, std::string> keys_over(bool base_is_tied) const;
};

struct Adapter {
  // Of a checkpoint of Weft's or a folder of PEFT's, for that model. `base` may be null.
  static Adapter open(const std::string& path, const ModelOptions& model, const TensorStore* base,
                      const OpenCheckpoints& opened = {});
  // Of a checkpoint that has one.
  static Adapter of(const Checkpoint& checkpoint);

  // Fills the slots that it has a factor for. Throws if it has one that fits none.
  void load(const std::vector<TensorSlot>& slots, const Buffers& buffers) const;
  // Throws if it was trained on other weights than these, or than those they were quantized from.
  void require_base(const Checkpoint& weights, Processes& processes = Processes::alone(),
                    const OpenCheckpoints& opened = {}) const;

  // Null if it has none of that name.
  const NamedShape* factor(const std::string& weight, std::string_view ending) const {
    return find_tensor(factors, weight + std::string(ending));
  }
  bool replaces(const std::string& weight) const {
    return find_tensor(replacements, weight) != nullptr;
  }
  bool changes(const std::string& weight) const {
    return sizes.contains(weight) || replaces(weight);
  }
  // A factor, without what pads it to its stack's rank.
  Box unpadded(const NamedShape& factor) const;
  std::vector<float> read_factor(const std::string& weight, std::string_view ending) const;
  // PEFT saves an adapted table even if that is the base's own. This leaves out such copies
  // of `original`, unless they are `trained`.
  void forget_copies_of(const Checkpoint& original, const std::set<std::string>& trained);

  std::string path;
  std::map<std::string, std::string> keys;  // The lora keys that say what it is, as JSON.
  Tables tables;
  std::optional<WeightsIdentity> base;
  std::map<std::string, AdapterSize> sizes;  // By the weight that is adapted.
  std::vector<NamedShape> factors;           // With DoRA's magnitudes.
  std::vector<NamedShape> replacements;      // Whole weights, in place of the base's.
  std::shared_ptr<TensorStore> store;
};

// A model, and the adapters that were added to it in turn.
struct AdapterStack {
  explicit AdapterStack(const Checkpoint& original) : models{original} {}

  // Throws if the adapter does not fit. The result goes by that path, or else by the last one's.
  void push(const Adapter& adapter, const std::string& path = "",
            const OpenCheckpoints& opened = {});
  // Pushes the adapter at `path`, if there is one. Throws if it was trained on other weights.
  void restore(const std::string& path, const ModelOptions& model, const OpenCheckpoints& opened);

  std::vector<Checkpoint> models;  // Before the first adapter, and after each.
  std::vector<Adapter> adapters;
};

// The same weights, with the tokenizer and the chat template of the adapter at `path`, as far as it
// has its own.
Checkpoint with_tokenizer_of_adapter(const Checkpoint& weights, const std::string& path,
                                     const OpenCheckpoints& opened);

// Whether a store's model has no head of its own.
bool is_tied(const TensorStore& weights);

// The weights that `owner` was trained on, from their path or else from `fallback`. Throws if they
// are gone or have changed.
Checkpoint open_base(const WeightsIdentity& base, const std::string& owner,
                     const std::string& fallback, Processes& processes,
                     const OpenCheckpoints& opened);

// What is at `path`: a whole model, or an adapter with all that it rests on.
// As the base of the adapter at the path `adapter`, it does not yet include that one.
AdapterStack open_stack(const std::string& path, const std::string& adapter,
                        const OpenCheckpoints& opened = {});

// A whole model's weights. If the path is an adapter's, they are its base's with it added in.
Checkpoint open_weights(const std::string& path, const OpenCheckpoints& opened = {});
// Those at `path`, with that adapter, if there is one, added in too.
Checkpoint open_weights(const std::string& path, const std::string& adapter,
                        const ModelOptions& model, const OpenCheckpoints& opened = {});

// The model against which the run of DPO at `path` measured itself. Throws if it is no such run.
Checkpoint open_reference(const std::string& path, const OpenCheckpoints& opened);

}  // namespace weft
