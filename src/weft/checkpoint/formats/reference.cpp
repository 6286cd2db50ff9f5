#include "weft/checkpoint/formats/views.h"

namespace weft {
namespace {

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

std::shared_ptr<TensorStore> reference_store(std::shared_ptr<TensorStore> run) {
  return std::make_shared<ReferenceStore>(std::move(run));
}

}  // namespace weft
