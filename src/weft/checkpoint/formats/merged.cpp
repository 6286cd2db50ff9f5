#include <cmath>

#include "weft/base/error.h"
#include "weft/base/threads.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/io/safetensors.h"

namespace weft {
namespace {

struct Factors {
  NamedShape kernel;
  NamedShape down;
  NamedShape up;
  NamedShape magnitude;

  bool fit(int64_t rank) const {
    if (down.shape.empty() || up.shape.empty() || down.shape.back() != rank || up.shape[0] != rank)
      return false;
    const std::vector<int64_t> outputs(up.shape.begin() + 1, up.shape.end());
    std::vector<int64_t> product(down.shape.begin(), down.shape.end() - 1);
    product.insert(product.end(), outputs.begin(), outputs.end());
    return product == kernel.shape && (magnitude.name.empty() || magnitude.shape == outputs);
  }
};

// The base with the factors' matmuls, but without DoRA's magnitudes.
class Summed final : public TensorStore {
 public:
  Summed(std::shared_ptr<TensorStore> base, Adapter adapter)
      : TensorStore(*base), base_(std::move(base)), adapter_(std::move(adapter)) {
    for (const NamedShape& factor : adapter_.factors) {
      Factors& own = factors_[adapted_name(factor.name)];
      NamedShape& part = factor.name.ends_with(kAdapterUp)     ? own.up
                         : factor.name.ends_with(kAdapterDown) ? own.down
                                                               : own.magnitude;
      part = {factor.name, adapter_.unpadded(factor).shape};
    }
    std::erase_if(tensors, [](const NamedShape& tensor) {
      return tensor.is_optimizer_state() || is_adapter_name(tensor.name);
    });
    for (const NamedShape& tensor : tensors) {
      if (factors_.contains(tensor.name)) factors_[tensor.name].kernel = tensor;
    }
    Problems problems;
    for (const auto& [name, own] : factors_) {
      if (!own.fit(adapter_.sizes.at(name).rank))
        problems.add("{} is {}, and its factors are {} and {}", excerpt(name),
                     own.kernel.name.empty() ? "missing" : format_shape(own.kernel.shape),
                     format_shape(own.down.shape), format_shape(own.up.shape));
    }
    problems.raise_if_any(fmt::format("the adapter {} does not fit the model", adapter_.path));
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    base_->read(name, box, values);
    if (factors_.contains(name)) add_matmul(factors_.at(name), box, values);
  }

  // For each column of a box of an adapted weight, its place among all of that weight's.
  std::vector<int64_t> columns_of(const std::string& name, const Box& box) const {
    const Factors& own = factors_.at(name);
    return indices_in_whole(box, own.kernel.whole(), own.down.shape.size() - 1, box.shape.size());
  }

  std::vector<float> gains_of(const std::string& name) {
    if (!factors_.contains(name) || factors_.at(name).magnitude.name.empty()) return {};
    std::vector<float> gains = adapter_.read_factor(name, kAdapterMagnitude);
    const std::vector<float> norms =
        column_norms(*this, factors_.at(name).kernel, std::ssize(gains));
    for (size_t i = 0; i < gains.size(); ++i) gains[i] = norms[i] == 0 ? 1 : gains[i] / norms[i];
    return gains;
  }

 private:
  void add_matmul(const Factors& own, const Box& box, std::span<float> values) const {
    const std::string& name = own.kernel.name;
    const AdapterSize size = adapter_.sizes.at(name);
    const int64_t rank = size.rank;
    const std::vector<int64_t> rows =
        indices_in_whole(box, own.kernel.whole(), 0, own.down.shape.size() - 1);
    const std::vector<int64_t> columns = columns_of(name, box);
    const std::vector<float> down = adapter_.read_factor(name, kAdapterDown);
    const std::vector<float> all_up = adapter_.read_factor(name, kAdapterUp);
    std::vector<float> up;
    for (int64_t k = 0; k < rank; ++k) {
      for (const int64_t column : columns)
        up.push_back(static_cast<float>(all_up[k * std::ssize(all_up) / rank + column] *
                                        size.alpha / static_cast<double>(rank)));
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

class Merged final : public TensorStore {
 public:
  explicit Merged(Summed summed) : TensorStore(summed), summed_(std::move(summed)) {}

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    summed_.read(name, box, values);
    if (!gains_.contains(name)) gains_[name] = summed_.gains_of(name);
    const std::vector<float>& gains = gains_.at(name);
    if (gains.empty()) return;
    const std::vector<int64_t> columns = summed_.columns_of(name, box);
    for (size_t first = 0; first < values.size(); first += columns.size()) {
      for (size_t i = 0; i < columns.size(); ++i) values[first + i] *= gains[columns[i]];
    }
  }

 private:
  Summed summed_;
  std::map<std::string, std::vector<float>> gains_;  // Each takes a pass over its whole weight.
};

}  // namespace

std::shared_ptr<TensorStore> merged_store(std::shared_ptr<TensorStore> base,
                                          const Adapter& adapter) {
  return std::make_shared<Merged>(Summed(replaced_store(std::move(base), adapter), adapter));
}

std::vector<float> column_gains(std::shared_ptr<TensorStore> base, const Adapter& adapter,
                                const std::string& weight) {
  if (adapter.factor(weight, kAdapterMagnitude) == nullptr) return {};
  return Summed(replaced_store(std::move(base), adapter), adapter).gains_of(weight);
}

std::vector<float> column_norms(TensorStore& store, const NamedShape& weight, int64_t columns) {
  constexpr int64_t kSliceBytes = 96 << 20;
  std::vector<double> squares(columns);
  for_each_slice(weight.whole(), 0, kSliceBytes, [&](const Box& box) {
    const std::vector<float> values = store.read_box(weight.name, box);
    for (int64_t first = 0; first < std::ssize(values); first += columns) {
      for (int64_t i = 0; i < columns; ++i)
        squares[i] += static_cast<double>(values[first + i]) * values[first + i];
    }
  });
  std::vector<float> norms;
  for (const double square : squares) norms.push_back(static_cast<float>(std::sqrt(square)));
  return norms;
}

}  // namespace weft
