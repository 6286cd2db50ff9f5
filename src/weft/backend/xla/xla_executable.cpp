#include "weft/backend/xla/xla_executable.h"

#include <algorithm>

#include "weft/backend/xla/hlo/print.h"
#include "weft/graph/node.h"

namespace weft::xla {
namespace {

// XLA fuses most values away, and names the rest by number. These are sure to be stored, and their
// axes say what they are.
void list_stored_values(const Function& function, std::vector<SizedItem>& items) {
  for (const Tensor& first : schedule(function.outputs)) {
    const Node& node = first.node();
    if (!node.is<op::Scan, op::Dot, op::Collective, op::Kernel, op::ScatterAdd>()) continue;
    const auto* scan = node.as<op::Scan>();
    if (scan != nullptr) list_stored_values(*scan->body, items);
    for (size_t i = 0; i < node.types.size(); ++i) {
      if (scan != nullptr && scan->body->outputs[i].node().is<op::Transfer>()) continue;
      const std::string source =
          scan == nullptr ? std::string(name_of(node.op))
                          : fmt::format("kept by the loop over {}:", scan->steps.axis.name);
      items.push_back({source + ' ' + node.types[i].to_string(), node.types[i].bytes()});
    }
  }
}

}  // namespace

XlaExecutable::XlaExecutable(const Program& lowered, Compiled compiled, ProgramFile facts,
                             std::shared_ptr<LocalDevices> local)
    : inputs_(argument_names(lowered)),
      outputs_(lowered.output_names()),
      types_(lowered.buffer_types()),
      compiled_(std::move(compiled)),
      facts_(std::move(facts)),
      local_(std::move(local)) {
  workspace_.bytes = std::max<int64_t>(0, facts_.peak_bytes - lowered.device_bytes());
  list_stored_values(lowered.function(), workspace_.items);
}

void XlaExecutable::run(const Buffers& buffers) {
  if (!compiled_.loaded)
    fail("the program cannot run: it does not fit, or was compiled without devices");
  const auto buffer = [&](const std::string& name) -> XlaBuffer& {
    return dynamic_cast<XlaBuffer&>(buffer_for(buffers, name, types_.at(name)));
  };
  const int devices = static_cast<int>(local_->devices.size());
  std::vector<Arrays> arguments(devices);
  for (const std::string& name : inputs_) {
    for (int device = 0; device < devices; ++device)
      arguments[device].push_back(buffer(name).array(device));
  }
  const std::vector<Arrays> results =
      local_->client->execute(compiled_, local_->devices, arguments, outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    for (int device = 0; device < devices; ++device)
      buffer(outputs_[i]).replace(device, results[device][i]);
  }
}

ProgramFile XlaExecutable::to_file() const {
  ProgramFile file = facts_;
  file.executable = local_->client->serialize(compiled_);
  return file;
}

}  // namespace weft::xla
