#include <cmath>

#include "weft/base/error.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/io/safetensors.h"

namespace weft {
namespace {

class Replaced final : public TensorStore {
 public:
  Replaced(std::shared_ptr<TensorStore> base, Adapter adapter)
      : TensorStore(*base), base_(std::move(base)), adapter_(std::move(adapter)) {
    std::erase_if(tensors, [](const NamedShape& tensor) { return tensor.is_optimizer_state(); });
    const NamedShape* embedding = find_tensor(tensors, kEmbeddingName);
    if (embedding == nullptr || embedding->shape.size() != 2)
      fail("the base of the adapter {} has no embedding; use another checkpoint", adapter_.path);
    const int64_t width = embedding->shape[1];
    copies_head_ = !adapter_.tables.is_tied && is_tied(*base_);
    if (copies_head_) tensors.push_back({kHeadName, {width, embedding->shape[0]}});
    if (adapter_.tables.scales_logits) head_scale_ = 1 / std::sqrt(width);

    Problems problems;
    for (NamedShape& tensor : tensors) {
      if (adapter_.tables.vocab > 0 && is_table_name(tensor.name) && tensor.shape.size() == 2)
        resize(tensor, problems);
    }
    for (const NamedShape& own : adapter_.replacements) {
      const NamedShape* found = find_tensor(tensors, own.name);
      if (found == nullptr || found->shape != own.shape)
        problems.add("{} is {}, and the model's is {}", excerpt(own.name), format_shape(own.shape),
                     found == nullptr ? "missing" : format_shape(found->shape));
    }
    problems.raise_if_any(fmt::format("the adapter {} does not fit the model", adapter_.path));
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    if (adapter_.replaces(name)) return adapter_.store->read(name, box, values);
    if (name == kHeadName && copies_head_) return read_head(box, values);
    base_->read(name, box, values);
  }

  std::optional<QuantizedMatrix> read_quantized(const std::string& name, int64_t matrix) override {
    if (adapter_.replaces(name) || is_table_name(name)) return std::nullopt;
    return base_->read_quantized(name, matrix);
  }

 private:
  void resize(NamedShape& table, Problems& problems) const {
    int64_t& tokens = table.shape[table.name == kHeadName ? 1 : 0];
    if (adapter_.tables.vocab > tokens && !adapter_.replaces(table.name))
      problems.add(
          "it has {} tokens, and the base's {} only {}; save the adapter with "
          "save_embedding_layers=True, or give the resized model as its base",
          adapter_.tables.vocab, table.name, tokens);
    tokens = adapter_.tables.vocab;
  }

  void read_head(const Box& box, std::span<float> values) const {
    constexpr int64_t kTokensAtOnce = 1024;
    const int64_t width = box.shape[0];
    const int64_t tokens = box.shape[1];
    for (int64_t first = 0; first < tokens; first += kTokensAtOnce) {
      const int64_t count = std::min(kTokensAtOnce, tokens - first);
      const std::vector<float> rows =
          base_->read_box(kEmbeddingName, {{box.origin[1] + first, box.origin[0]}, {count, width}});
      for (int64_t i = 0; i < width; ++i) {
        for (int64_t row = 0; row < count; ++row)
          values[i * tokens + first + row] =
              static_cast<float>(rows[row * width + i] * head_scale_);
      }
    }
  }

  std::shared_ptr<TensorStore> base_;
  Adapter adapter_;
  bool copies_head_ = false;
  double head_scale_ = 1;
};

class ReferenceStore final : public TensorStore {
 public:
  explicit ReferenceStore(std::shared_ptr<TensorStore> run) : run_(std::move(run)) {
    for (const NamedShape& tensor : run_->tensors) {
      if (!tensor.is_optimizer_state()) tensors.push_back(tensor);
    }
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    const std::string copy = kReferenceGroup + ('.' + name);
    run_->read(find_tensor(run_->tensors, copy) != nullptr ? copy : name, box, values);
  }

 private:
  std::shared_ptr<TensorStore> run_;
};

}  // namespace

std::shared_ptr<TensorStore> replaced_store(std::shared_ptr<TensorStore> base,
                                            const Adapter& adapter) {
  const NamedShape* embedding = find_tensor(base->tensors, kEmbeddingName);
  const bool is_resized = adapter.tables.vocab > 0 && embedding != nullptr &&
                          !embedding->shape.empty() && embedding->shape[0] != adapter.tables.vocab;
  if (adapter.replacements.empty() && !is_resized && (adapter.tables.is_tied || !is_tied(*base)))
    return base;
  return std::make_shared<Replaced>(std::move(base), adapter);
}

std::shared_ptr<TensorStore> tied_store(std::shared_ptr<TensorStore> base) {
  const auto tied = std::make_shared<Replaced>(std::move(base), Adapter());
  std::erase_if(tied->tensors, [](const NamedShape& tensor) { return tensor.name == kHeadName; });
  tied->config["logits_via_embedding"] = "true";
  return tied;
}

std::shared_ptr<TensorStore> reference_store(std::shared_ptr<TensorStore> run) {
  return std::make_shared<ReferenceStore>(std::move(run));
}

}  // namespace weft
