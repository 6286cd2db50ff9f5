#include <cmath>

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/io/json.h"

namespace weft {
namespace {

// New factors, beside the merged model's weights.
class ComposedStore final : public TensorStore {
 public:
  explicit ComposedStore(std::shared_ptr<TensorStore> merged) : merged_(std::move(merged)) {}

  NamedShape add(NamedShape factor, std::vector<float> values) {
    factors_[factor.name] = {factor.whole(), std::move(values)};
    return factor;
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    if (!factors_.contains(name)) return merged_->read(name, box, values);
    copy_overlap(factors_.at(name).first, factors_.at(name).second, box, values);
  }

 private:
  std::shared_ptr<TensorStore> merged_;
  std::map<std::string, std::pair<Box, std::vector<float>>> factors_;
};

// With gains g and matmuls P, two adapters make g2 (g1 (W + P1) + P2) = g2 g1 (W + P1 + P2 / g1).
// So the factors are laid side by side, each over the gains before it.
class Composer {
 public:
  explicit Composer(const AdapterStack& stack)
      : stack_(stack),
        merged_(stack.models.back().store()),
        store_(std::make_shared<ComposedStore>(stack.models.back().shared_store())),
        result_(stack.adapters.back()) {
    for (const Adapter& adapter : stack.adapters) {
      is_dora_ |= adapter.keys.at("lora.use_dora") == "true";
      for (const auto& [weight, size] : adapter.sizes) ranks_[weight] += size.rank;
    }
    // One rank for all, since many servers know no rank_pattern.
    for (const auto& [weight, rank] : ranks_) rank_ = std::max(rank_, rank);
  }

  Adapter compose() {
    result_.store = store_;
    result_.sizes.clear();
    result_.factors.clear();
    result_.replacements.clear();
    Strings saved;
    for (const NamedShape& weight : merged_.tensors) {
      if (is_whole(weight.name)) {
        result_.replacements.push_back(weight);
        saved.push_back(weight.name.substr(0, weight.name.rfind('.')));
      } else if (ranks_.contains(weight.name)) {
        add_factors(weight);
      }
    }
    result_.keys["lora.lora_rank"] = result_.keys["lora.lora_alpha"] = std::to_string(rank_);
    result_.keys["lora.use_dora"] = dump_json(is_dora_);
    result_.keys["lora.modules_to_save"] = dump_json(saved);
    result_.keys["lora.lora_module_path"] = dump_json("");
    return result_;
  }

 private:
  // Whether no factors on the first model's weight could make the last one's.
  bool is_whole(const std::string& weight) const {
    return std::ranges::any_of(stack_.adapters, [&](const Adapter& adapter) {
      const bool changes_both = adapter.tables.is_tied && adapter.changes(kEmbeddingName);
      return adapter.replaces(weight) ||
             (changes_both && is_table_name(weight) && (is_dora_ || weight == kHeadName));
    });
  }

  void add_factors(const NamedShape& weight) {
    NamedShape down;
    NamedShape up;
    std::vector<float> downs;
    std::vector<float> ups;
    std::vector<float> gains;
    int64_t done = 0;
    for (size_t level = 0; level < stack_.adapters.size(); ++level) {
      const Adapter& adapter = stack_.adapters[level];
      if (!adapter.sizes.contains(weight.name)) continue;
      const AdapterSize size = adapter.sizes.at(weight.name);
      const std::vector<float> own_down = adapter.read_factor(weight.name, kAdapterDown);
      const std::vector<float> own_up = adapter.read_factor(weight.name, kAdapterUp);
      down = *adapter.factor(weight.name, kAdapterDown);
      up = *adapter.factor(weight.name, kAdapterUp);
      downs.resize(own_down.size() / size.rank * rank_);
      gains.resize(own_up.size() / size.rank, 1);
      for (int64_t i = 0; i < std::ssize(own_down); ++i)
        downs[i / size.rank * rank_ + done + i % size.rank] = own_down[i];
      for (size_t i = 0; i < own_up.size(); ++i)
        ups.push_back(static_cast<float>(own_up[i] * size.scale() / gains[i % gains.size()]));
      const std::vector<float> own_gains =
          column_gains(stack_.models[level].shared_store(), adapter, weight.name);
      for (size_t i = 0; i < own_gains.size(); ++i) gains[i] *= own_gains[i];
      done += size.rank;
    }
    if (!std::ranges::all_of(ups, [](float value) { return std::isfinite(value); }))
      fail("the adapters of {} cannot be made into one; merge them with --to hf", weight.name);
    ups.resize(gains.size() * rank_);
    down.shape.back() = up.shape[0] = rank_;
    result_.sizes[weight.name] = {rank_, static_cast<double>(rank_)};
    result_.factors.push_back(store_->add(down, std::move(downs)));
    result_.factors.push_back(store_->add(up, std::move(ups)));
    if (!is_dora_) return;
    std::vector<float> magnitudes = column_norms(merged_, weight, std::ssize(gains));
    for (size_t i = 0; i < gains.size(); ++i)
      magnitudes[i] = std::copysign(magnitudes[i], gains[i]);
    result_.factors.push_back(store_->add(
        {weight.name + std::string(kAdapterMagnitude), {up.shape.begin() + 1, up.shape.end()}},
        std::move(magnitudes)));
  }

  const AdapterStack& stack_;
  TensorStore& merged_;
  std::shared_ptr<ComposedStore> store_;
  Adapter result_;
  bool is_dora_ = false;
  std::map<std::string, int64_t> ranks_;
  int64_t rank_ = 0;
};

}  // namespace

Adapter composed_adapter(AdapterStack stack) {
  if (stack.adapters.size() == 1) return stack.adapters[0];
  for (size_t level = 0; level < stack.adapters.size(); ++level)
    stack.adapters[level].forget_copies_of(stack.models[level], {});
  return Composer(stack).compose();
}

}  // namespace weft
