#include "weft/checkpoint/formats/merged.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/threads.h"
#include "weft/checkpoint/blocks.h"
#include "weft/io/safetensors.h"

namespace weft {
namespace {

struct Factors {
  NamedShape kernel;
  NamedShape down;
  NamedShape up;

  bool fit(int64_t rank) const {
    if (down.shape.empty() || up.shape.empty() || down.shape.back() != rank || up.shape[0] != rank)
      return false;
    std::vector<int64_t> product(down.shape.begin(), down.shape.end() - 1);
    product.insert(product.end(), up.shape.begin() + 1, up.shape.end());
    return product == kernel.shape;
  }
};

class Merged final : public TensorStore {
 public:
  Merged(std::shared_ptr<TensorStore> base, Adapter adapter)
      : base_(std::move(base)), adapter_(std::move(adapter)) {
    config = base_->config;
    query_scale = base_->query_scale;
    has_towers = base_->has_towers;
    for (const NamedShape& factor : adapter_.factors) {
      Factors& own = factors_[adapted_name(factor.name)];
      (factor.name.ends_with(kAdapterUp) ? own.up : own.down) = factor;
    }
    for (const NamedShape& tensor : base_->tensors) {
      if (tensor.is_optimizer_state() || is_adapter_name(tensor.name)) continue;
      tensors.push_back(tensor);
      if (factors_.contains(tensor.name)) factors_[tensor.name].kernel = tensor;
    }
    Problems problems;
    for (const auto& [name, own] : factors_) {
      if (!own.fit(adapter_.rank))
        problems.add("{} is {}, and its factors are {} and {}", excerpt(name),
                     own.kernel.name.empty() ? "missing" : format_shape(own.kernel.shape),
                     format_shape(own.down.shape), format_shape(own.up.shape));
    }
    problems.raise_if_any(fmt::format("the adapter {} does not fit the model", adapter_.path));
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    base_->read(name, box, values);
    if (factors_.contains(name)) add_product(factors_.at(name), box, values);
  }

  void check_suits(const Config& chosen) const override { base_->check_suits(chosen); }

 private:
  void add_product(const Factors& own, const Box& box, std::span<float> values) const {
    const int64_t rank = adapter_.rank;
    const size_t inputs = own.down.shape.size() - 1;
    const std::vector<int64_t> rows = indices_in_whole(box, own.kernel.whole(), 0, inputs);
    const std::vector<int64_t> columns =
        indices_in_whole(box, own.kernel.whole(), inputs, box.shape.size());
    const std::vector<float> down = adapter_.store->read_whole(own.down);
    const std::vector<float> all_up = adapter_.store->read_whole(own.up);
    std::vector<float> up;
    for (int64_t k = 0; k < rank; ++k) {
      for (const int64_t column : columns)
        up.push_back(static_cast<float>(all_up[k * std::ssize(all_up) / rank + column] *
                                        adapter_.alpha / static_cast<double>(rank)));
    }
    const int64_t width = std::ssize(columns);
    for_each_on_threads(std::ssize(rows), usable_cores(), [&](int64_t row) {
      // Summed apart, so that each weight is rounded once.
      std::vector<float> sums(width);
      for (int64_t k = 0; k < rank; ++k) {
        const float factor = down[rows[row] * rank + k];
        for (int64_t i = 0; i < width; ++i) sums[i] += factor * up[k * width + i];
      }
      for (int64_t i = 0; i < width; ++i) values[row * width + i] += sums[i];
    });
  }

  std::shared_ptr<TensorStore> base_;
  Adapter adapter_;
  std::map<std::string, Factors> factors_;  // By their kernel's name.
};

}  // namespace

std::shared_ptr<TensorStore> merged_store(std::shared_ptr<TensorStore> base,
                                          const Adapter& adapter) {
  return std::make_shared<Merged>(std::move(base), adapter);
}

}  // namespace weft
