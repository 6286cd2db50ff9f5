#include "weft/graph/program.h"

#include "weft/base/error.h"

namespace weft {
namespace {

bool is_left_on_host(const Tensor& x) {
  const Node& node = x.node();
  if (const auto* scan = node.as<op::Scan>())
    return is_left_on_host(scan->body->outputs[x.index()]);
  if (node.is<op::UpdateSlice>()) return is_left_on_host(node.inputs[1]);
  const auto* transfer = node.as<op::Transfer>();
  return transfer != nullptr && transfer->to_host;
}

}  // namespace

int64_t Program::device_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, type] : buffer_types_) bytes += is_on_host(name) ? 0 : type.bytes();
  return bytes;
}

Program Program::named(std::string name) && {
  name_ = std::move(name);
  return std::move(*this);
}

Program Program::with_outputs(const Tensors& outputs) const {
  NamedTensors by_name;
  for (size_t i = 0; i < output_names_.size(); ++i) by_name[output_names_[i]] = outputs.at(i);
  return Program(by_name).named(name_);
}

Program::Program(const NamedTensors& outputs) {
  for (const auto& [name, value] : outputs) {
    output_names_.push_back(name);
    function_.outputs.push_back(value);
    buffer_types_.emplace(name, value.type());
    if (is_left_on_host(value)) host_buffers_.push_back(name);
  }
  for (const Tensor& value : schedule(function_.outputs)) {
    const auto* input = value.node().as<op::Input>();
    if (input == nullptr) continue;
    if (input->name.empty()) fail("a value from inside a loop is used outside it");
    if (contains(input_names_, input->name)) fail("two inputs are named {}", input->name);
    const TensorType& type = buffer_types_.emplace(input->name, input->type).first->second;
    if (type != input->type) {
      fail("the state {} is {} but is updated with {}", input->name, input->type.to_string(),
           type.to_string());
    }
    if (input->is_on_host) host_buffers_.push_back(input->name);
    input_names_.push_back(input->name);
    function_.inputs.push_back(value);
  }
}

}  // namespace weft
